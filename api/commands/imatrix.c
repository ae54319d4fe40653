#include "base/output.h"
#include "api/shared/eval_context.h"
#include "quantize/imatrix/collect.h"
#include "quantize/imatrix/file.h"

static json_t *entry_json(const struct assay_importance *entry)
{
    float least = entry->counts[0];
    for (size_t m = 0; m < entry->matrices; m++)
        least = entry->counts[m] < least ? entry->counts[m] : least;
    return json_pack("{so sI sI sI sf}", "name", assay_json_string(assay_string_of(entry->name)),
                     "columns", (json_int_t)entry->cols, "matrices", (json_int_t)entry->matrices,
                     "matrices_seen", (json_int_t)assay_importance_seen(entry), "least_tokens",
                     (double)least);
}

/* Lists only the stacks of experts that have a gap. */
static void report(struct assay_document *document, const json_t *result)
{
    const json_t *entries = json_object_get(result, "entries"), *entry;
    double experts = 0, seen = 0, least = 0;
    size_t index;
    json_array_foreach (entries, index, entry) {
        double own = assay_json_real(entry, "matrices"),
               own_seen = assay_json_real(entry, "matrices_seen");
        double tokens = assay_json_real(entry, "least_tokens");
        if (own < 2)
            continue;
        least = experts == 0 || tokens < least ? tokens : least;
        experts += own;
        seen += own_seen;
        if (own_seen < own)
            assay_paragraph(document, "%s: only %.0f of %.0f experts saw a token.",
                            assay_json_text(entry, "name", ""), own_seen, own);
    }
    if (experts)
        assay_paragraph(
            document,
            "Coverage: %.0f of %.0f expert matrices (%.1f%%); the least used saw %.0f tokens.",
            seen, experts, 100 * seen / experts, least);
    assay_paragraph(document, "Wrote %s: %zu entries from %.0f chunks.",
                    assay_json_text(result, "path", ""), json_array_size(entries),
                    assay_json_real(result, "chunk_count"));
}

/* Takes over `result`. */
static int finish(const struct assay_imatrix *imatrix, json_t *result, const struct arguments *args,
                  struct assay_error *err)
{
    json_t *entries = json_array();
    for (size_t i = 0; i < imatrix->count; i++)
        json_array_append_new(entries, entry_json(&imatrix->entries[i]));
    assay_result_set_text(result, "path", args->values[FLAG_OUTPUT]);
    assay_result_set_count(result, "chunk_count", imatrix->chunk_count);
    int status = -1;
    if (assay_result_merge(result, json_pack("{so}", "entries", entries), err) == 0 &&
        assay_imatrix_write(imatrix, args->values[FLAG_OUTPUT], forced(args), err) == 0)
        status = deliver(args, result, report, err);
    json_decref(result);
    return status;
}

static int protect(const char *input, const struct arguments *args, struct assay_error *err)
{
    if (assay_same_file(input, args->values[FLAG_OUTPUT]) ||
        assay_same_file(input, flag_text(args, FLAG_JSON, "")))
        return assay_fail(err, "the output %s is also an input; choose another name", input);
    return 0;
}

static int merge(struct assay_imatrix *imatrix, const struct arguments *args,
                 struct assay_error *err)
{
    static const enum flag for_a_model[] = {EVAL_FLAGS, FLAG_END};
    if (args->values[FLAG_TEXT])
        return assay_fail(err, "--merge joins imatrix files, and takes no --text");
    if (refuse_flags(args, for_a_model, "--merge", err) != 0)
        return -1;
    for (size_t i = 0; i < args->positional_count; i++)
        if (protect(args->positionals[i], args, err) != 0 ||
            assay_imatrix_read(imatrix, args->positionals[i], err) != 0)
            return -1;
    return check_result_paths(args, NULL, err) != 0
               ? -1
               : finish(imatrix, assay_result_new("imatrix", NULL), args, err);
}

static int collect(struct assay_imatrix *imatrix, struct eval_context *eval,
                   const struct arguments *args, struct assay_error *err)
{
    const char *out = args->values[FLAG_OUTPUT];
    if (args->positional_count > 1)
        return assay_fail(err, "imatrix takes one model; --merge joins several imatrix files");
    if (!args->values[FLAG_TEXT])
        return assay_fail(
            err, "imatrix needs --text, and it should not be the text that you measure on");
    if (eval_open(eval, args, 1, err) != 0 || protect(eval->text.name, args, err) != 0 ||
        assay_source_protect(eval->loaded.source, out, err) != 0 ||
        assay_output_check(out, forced(args), err) != 0 ||
        eval_start(eval, args, eval->loaded.model, err) != 0 ||
        assay_imatrix_collect(imatrix, eval->loaded.model, &eval->chunks, eval->backend, err) != 0)
        return -1;
    assay_imatrix_add_dataset(imatrix, assay_string_of(eval->text.name));
    return finish(imatrix, eval_result(eval, "imatrix"), args, err);
}

static int run(const struct arguments *args, struct assay_error *err)
{
    if (!args->values[FLAG_OUTPUT])
        return assay_fail(err, "imatrix needs a file to write: -o OUT");
    struct assay_imatrix imatrix = {0};
    struct eval_context eval = {0};
    int status =
        args->values[FLAG_MERGE] ? merge(&imatrix, args, err) : collect(&imatrix, &eval, args, err);
    eval_close(&eval);
    assay_imatrix_free(&imatrix);
    return status;
}

const struct command command_imatrix = {
    .name = "imatrix",
    .usage = "MODEL --text TEXT -o OUT, or --merge FILE... -o OUT",
    .summary = "Collect an importance matrix, or merge several",
    .example = "model-BF16.gguf --text calibration.txt --chunks 128 -o imatrix.gguf\n"
               "--merge a.gguf b.dat -o both.gguf",
    .flags = (const enum flag[]){FLAG_OUTPUT, FLAG_MERGE, TEXT_FLAGS, FLAG_CTX, FLAG_CHUNKS,
                                 FLAG_DEVICE, FLAG_GPU_MEMORY, FLAG_END},
    .least_positionals = 1,
    .most_positionals = SIZE_MAX,
    .run = run,
};
