#include "api/shared/copying.h"

#include "api/shared/edits.h"
#include "gguf/edits.h"
#include "gguf/reader.h"
#include "gguf/superseded.h"
#include "gguf/writer.h"

int assay_copy_plan(struct assay_copy *copy, const struct assay_request *request,
                    const json_t *edits, struct assay_split split, const char *path,
                    struct assay_error *err)
{
    assay_protect_input_files(copy->source, request);
    if (assay_edits_apply(&copy->source->keys, edits, err) != 0)
        return assay_fail_in(err, copy->source->name);
    return assay_parts_lay_out(&copy->parts, copy->source, path, split, err);
}

void assay_copy_close(struct assay_copy *copy)
{
    assay_parts_free(&copy->parts);
    assay_source_close(copy->source);
    copy->source = NULL;
}

int assay_list_written(json_t *files, const char *path, const struct assay_file_part *part,
                       struct assay_error *err)
{
    json_t *file = json_pack("{so sI sI}", "path", assay_json_string(assay_string_of(path)),
                             "tensors", (json_int_t)part->count, "bytes", (json_int_t)part->bytes);
    return json_array_append_new(files, file) == 0 ? 0 : assay_fail_machine(err, "out of memory");
}

int assay_list_copy(json_t *files, const struct assay_copy *copy, struct assay_error *err)
{
    for (size_t i = 0; i < copy->parts.count; i++)
        if (assay_list_written(files, copy->parts.items[i].path, &copy->parts.items[i], err) != 0)
            return -1;
    return 0;
}

int assay_written_result(json_t **result, const struct assay_request *request, json_t *files,
                         struct assay_error *err)
{
    return assay_finish_result(result, assay_result_new(request->command->name, NULL),
                               json_pack("{sO}", "files", files), err);
}

int assay_copy_model(json_t **result, const struct assay_request *request, bool in_parts,
                     struct assay_error *err)
{
    if ((request->positional_count == 2) == (request->output != NULL))
        return assay_fail(err, "%s needs one output: -o OUT", request->command->name);
    const char *out = request->output ? request->output : request->positionals[1];
    struct assay_split split = request->params.split;
    split.always = in_parts;
    if (in_parts && !split.most_bytes && !split.most_tensors)
        return assay_fail(err, "split needs --split-max-size or --split-max-tensors");
    if (assay_is_folder(out) || assay_ends_with(out, "/"))
        return assay_fail(err, "%s is a folder; give the name of a file", out);

    struct assay_copy copy = {0};
    json_t *files = json_array(), *edits = assay_request_edits(request, err);
    int status = -1;
    if (!edits)
        goto done;
    copy.source = assay_gguf_open(request->positionals[0], err);
    if (!copy.source || assay_copy_plan(&copy, request, edits, split, out, err) != 0 ||
        assay_superseded_find(&copy.parts, err) != 0 ||
        assay_check_result_paths(request, copy.source, err) != 0 ||
        assay_gguf_write_parts(&copy.parts, request->force, err) != 0 ||
        assay_list_copy(files, &copy, err) != 0)
        goto done;
    status = assay_written_result(result, request, files, err);
done:
    assay_copy_close(&copy);
    json_decref(edits);
    json_decref(files);
    return status;
}
