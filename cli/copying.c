#include "cli/copying.h"

#include "gguf/edits.h"
#include "gguf/reader.h"
#include "gguf/writer.h"

int copy_plan(struct copy *copy, const struct arguments *args, const struct assay_order *order,
              const char *path, struct assay_error *err)
{
    if (!copy->source)
        return -1;
    protect_flag_files(copy->source, args);
    if (assay_edits_apply(&copy->source->keys, order->edits, err) != 0)
        return assay_fail_in(err, copy->source->name);
    if (assay_parts_lay_out(&copy->parts, copy->source, path, order->split, err) != 0)
        return -1;
    return assay_gguf_check(&copy->parts, order->replace, err);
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

static void list_parts(json_t *files, const struct assay_parts *parts)
{
    for (const struct assay_file_part *part = parts->items; part < parts->items + parts->count;
         part++)
        json_array_append_new(
            files, json_pack("{so sI sI}", "path", assay_json_string(assay_string_of(part->path)),
                             "tensors", (json_int_t)part->count, "bytes", (json_int_t)part->bytes));
}

int copies_write(const struct copy *copies, size_t count, const struct arguments *args,
                 const char *command, bool replace, struct assay_error *err)
{
    json_t *result = assay_result_new(command, NULL), *files = json_array();
    int status = assay_result_merge(result, json_pack("{so}", "files", files), err);
    for (size_t i = 0; i < count && status == 0; i++) {
        status = assay_gguf_write_parts(&copies[i].parts, replace, err);
        if (status != 0 && i > 0)
            assay_note("the %zu file(s) before %s were written", i, copies[i].source->name);
        list_parts(files, &copies[i].parts);
    }
    if (status == 0)
        status = deliver(args, result, report, err);
    json_decref(result);
    return status;
}

void copy_close(struct copy *copy)
{
    assay_parts_free(&copy->parts);
    assay_source_close(copy->source);
}

int copy_model(const struct arguments *args, const char *command, bool in_parts,
               struct assay_error *err)
{
    if ((args->operand_count == 2) == (args->values[FLAG_OUTPUT] != NULL))
        return assay_fail(err, "%s needs one output: -o OUT", command);
    const char *out = flag_text(args, FLAG_OUTPUT, args->operands[args->operand_count - 1]);
    struct writing writing = {0};
    struct copy copy = {0};
    int status = writing_open(&writing, args, err);
    struct assay_split *split = &writing.order.split;
    split->always = in_parts;
    if (status == 0 && in_parts && !split->most_bytes && !split->most_tensors)
        status = assay_fail(err, "split needs --split-max-size or --split-max-tensors");
    if (status == 0 && (assay_is_folder(out) || assay_ends_with(out, "/")))
        status = assay_fail(err, "%s is a folder; give the name of a file", out);
    if (status == 0) {
        copy.source = assay_gguf_open(args->operands[0], err);
        if (copy_plan(&copy, args, &writing.order, out, err) != 0 ||
            check_result_paths(args, copy.source, err) != 0 ||
            copies_write(&copy, 1, args, command, writing.order.replace, err) != 0)
            status = -1;
    }
    copy_close(&copy);
    writing_close(&writing);
    return status;
}
