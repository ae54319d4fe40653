#include "api/shared/copying.h"

#include "gguf/edits.h"
#include "gguf/reader.h"
#include "gguf/superseded.h"
#include "gguf/writer.h"

int copy_plan(struct copy *copy, const struct arguments *args,
              const struct assay_quantize_request *request, const char *path,
              struct assay_error *err)
{
    if (!copy->source)
        return -1;
    protect_flag_files(copy->source, args);
    if (assay_edits_apply(&copy->source->keys, request->params.edits, err) != 0)
        return assay_fail_in(err, copy->source->name);
    return assay_parts_lay_out(&copy->parts, copy->source, path, request->params.split, err);
}

void copy_close(struct copy *copy)
{
    assay_parts_free(&copy->parts);
    assay_source_close(copy->source);
    copy->source = NULL;
}

static void report(struct assay_document *document, const json_t *result)
{
    const json_t *file;
    size_t index;
    assay_table_begin(document, "lrr", "written|tensors|bytes");
    json_array_foreach (json_object_get(result, "files"), index, file) {
        assay_cell(document, "%s", assay_json_text(file, "path", ""));
        assay_number_cell(document, "%.0f", assay_json_real(file, "tensors"));
        assay_number_cell(document, "%.0f", assay_json_real(file, "bytes"));
    }
    assay_table_end(document);
}

int list_written(json_t *files, const char *path, const struct assay_file_part *part,
                 struct assay_error *err)
{
    json_t *file = json_pack("{so sI sI}", "path", assay_json_string(assay_string_of(path)),
                             "tensors", (json_int_t)part->count, "bytes", (json_int_t)part->bytes);
    return json_array_append_new(files, file) == 0 ? 0 : assay_fail_machine(err, "out of memory");
}

int list_copy(json_t *files, const struct copy *copy, struct assay_error *err)
{
    for (size_t i = 0; i < copy->parts.count; i++)
        if (list_written(files, copy->parts.items[i].path, &copy->parts.items[i], err) != 0)
            return -1;
    return 0;
}

int deliver_written(const struct arguments *args, const char *command, json_t *files,
                    struct assay_error *err)
{
    json_t *result = assay_result_new(command, NULL);
    int status = assay_result_merge(result, json_pack("{sO}", "files", files), err);
    if (status == 0)
        status = deliver(args, result, report, err);
    json_decref(result);
    return status;
}

int copy_model(const struct arguments *args, const char *command, bool in_parts,
               struct assay_error *err)
{
    if ((args->positional_count == 2) == (args->values[FLAG_OUTPUT] != NULL))
        return assay_fail(err, "%s needs one output: -o OUT", command);
    const char *out = flag_text(args, FLAG_OUTPUT, args->positionals[args->positional_count - 1]);
    struct writing writing = {0};
    struct assay_split *split = &writing.request.params.split;
    struct copy copy = {0};
    json_t *files = json_array();
    int status = -1;
    if (writing_open(&writing, args, err) != 0)
        goto done;
    split->always = in_parts;
    if (in_parts && !split->most_bytes && !split->most_tensors) {
        assay_fail(err, "split needs --split-max-size or --split-max-tensors");
        goto done;
    }
    if (assay_is_folder(out) || assay_ends_with(out, "/")) {
        assay_fail(err, "%s is a folder; give the name of a file", out);
        goto done;
    }
    copy.source = assay_gguf_open(args->positionals[0], err);
    if (copy_plan(&copy, args, &writing.request, out, err) != 0 ||
        assay_superseded_find(&copy.parts, err) != 0 ||
        check_result_paths(args, copy.source, err) != 0 ||
        assay_gguf_write_parts(&copy.parts, writing.request.replace, err) != 0 ||
        list_copy(files, &copy, err) != 0)
        goto done;
    status = deliver_written(args, command, files, err);
done:
    json_decref(files);
    copy_close(&copy);
    writing_close(&writing);
    return status;
}
