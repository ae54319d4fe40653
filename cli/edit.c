#include <string.h>

#include "cli/copying.h"
#include "gguf/reader.h"

/* The metadata of a split model is all in its first part, so that alone is rewritten. */
static int plan_in_place(struct copy *copy, const struct arguments *args,
                         const struct assay_order *order, const char *path, struct assay_error *err)
{
    copy->source = assay_gguf_open_alone(path, err);
    if (!copy->source || check_result_paths(args, copy->source, err) != 0)
        return -1;
    if (assay_keys_number(&copy->source->keys, "split.no", 0) != 0) {
        assay_note("%s is a later part, which has no metadata; it is left alone", path);
        return 0;
    }
    copy->source->files.size = 0; /* this once, the input is the output */
    return copy_plan(copy, args, order, path, err);
}

static int plan_elsewhere(struct copy *copy, const struct arguments *args,
                          const struct assay_order *order, const char *path,
                          struct assay_error *err)
{
    char out[PATH_MAX];
    copy->source = assay_gguf_open(path, err);
    if (!copy->source || check_result_paths(args, copy->source, err) != 0)
        return -1;
    if (!assay_is_folder(order->where))
        return copy_plan(copy, args, order, order->where, err);
    /* A split input is written whole, or split anew, so its part number is dropped. */
    const char *name = assay_base_name(path), *number = strstr(name, "-00001-of-");
    if (assay_path(out, err, "%s/%.*s%s", order->where,
                   (int)(number ? (size_t)(number - name) : strlen(name)), name,
                   number ? ".gguf" : "") != 0)
        return -1;
    return copy_plan(copy, args, order, out, err);
}

/* No copy may land on another's input or output. */
static int check_apart(const struct copy *copies, size_t count, struct assay_error *err)
{
    for (const struct copy *a = copies; a < copies + count; a++)
        for (const struct copy *b = copies; b < copies + count && a->parts.count; b++) {
            const char *path = a->parts.items[0].path;
            if (a != b && b->parts.count && strcmp(path, b->parts.items[0].path) == 0)
                return assay_fail(err, "two files would be written to %s", path);
            if (a != b && assay_source_protect(b->source, path, err) != 0)
                return -1;
        }
    return 0;
}

static int check_request(const struct arguments *args, const struct assay_order *order,
                         bool in_place, struct assay_error *err)
{
    const char *out = args->values[FLAG_OUTPUT];
    if (json_object_size(order->edits) == 0)
        return assay_fail(err,
                          "nothing to change: give --set, --remove, --chat-template or --metadata");
    if (in_place == (out != NULL))
        return assay_fail(err, "edit needs either -o OUT, for copies, or --in-place");
    if (in_place && (order->split.most_bytes || order->split.most_tensors))
        return assay_fail(err, "a file cannot be split --in-place");
    if (out &&
        (assay_ends_with(out, "/") || (args->operand_count > 1 && !assay_ends_with(out, ".gguf"))))
        return assay_make_folder(out, err);
    return 0;
}

/* Every file is checked before the first is written. */
static int run(const struct arguments *args, struct assay_error *err)
{
    bool in_place = args->values[FLAG_IN_PLACE] || (forced(args) && !args->values[FLAG_OUTPUT]);
    struct writing writing = {0};
    struct copy *copies = assay_alloc(args->operand_count, sizeof *copies, err);
    int status = copies && writing_open(&writing, args, err) == 0
                     ? check_request(args, &writing.order, in_place, err)
                     : -1;
    writing.order.replace |= in_place;
    for (size_t i = 0; i < args->operand_count && status == 0; i++)
        status = (in_place ? plan_in_place : plan_elsewhere)(&copies[i], args, &writing.order,
                                                             args->operands[i], err);
    if (status == 0)
        status = check_apart(copies, args->operand_count, err);
    if (status == 0)
        status =
            copies_write(copies, args->operand_count, args, "edit", writing.order.replace, err);
    for (size_t i = 0; copies && i < args->operand_count; i++)
        copy_close(&copies[i]);
    free(copies);
    writing_close(&writing);
    return status;
}

const struct command command_edit = {
    .name = "edit",
    .usage = "FILE... --set KEY=VALUE (--in-place | -o OUT)",
    .summary = "Change the metadata of GGUF files, leaving their tensors as they are",
    .example = "out/*.gguf --chat-template fixed.jinja --set general.license=mit --in-place",
    .flags = (const enum flag[]){WRITING_FLAGS, FLAG_IN_PLACE, FLAG_END},
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .run = run,
};
