#include "eval/bench/bench.h"

#include "api/shared/eval_context.h"
#include "eval/reports/cells.h"
#include "kernels/device.h"

static const char *const parts[] = {"evaluation", "prefill", "decode"};

static void print_operations(struct assay_document *document, const json_t *part, const char *name)
{
    const json_t *operations = json_object_get(part, "operations"), *operation;
    size_t index;
    double total = 0;
    json_array_foreach (operations, index, operation)
        total += assay_json_real(operation, "seconds");
    assay_paragraph(document,
                    "Operations of the %s, one at a time: %.3f s, of which products take %.3f s.",
                    name, total, assay_json_real(part, "product_seconds"));
    assay_table_begin(document, "lllrrr", "operation|of|kernel|calls|microseconds each|share");
    json_array_foreach (operations, index, operation) {
        double seconds = assay_json_real(operation, "seconds");
        assay_cell(document, "%s", text_of(operation, "op"));
        assay_cell(document, "%s", text_of(operation, "name"));
        assay_cell(document, "%s", text_of(operation, "kernel"));
        number_cell(document, "%.0f", operation, "calls");
        assay_number_cell(document, "%.1f", 1e6 * seconds / assay_json_real(operation, "calls"));
        assay_number_cell(document, "%.1f%%", 100 * seconds / total);
    }
    assay_table_end(document);
}

static void print(struct assay_document *document, const json_t *result)
{
    const json_t *settings = json_object_get(result, "settings");
    for (size_t i = 0; i < ASSAY_COUNT(parts); i++)
        if (assay_json_member(result, parts[i]))
            print_operations(document, json_object_get(result, parts[i]), parts[i]);
    assay_paragraph(document,
                    "Measured on %s with the %s cache: an evaluation at a context of %.0f, the "
                    "others at a depth of %.0f.",
                    text_of(json_object_get(result, "build"), "device"), text_of(settings, "kv"),
                    assay_json_real(settings, "ctx"), assay_json_real(settings, "depth"));
    assay_table_begin(document, "lrrrlrr",
                      "work|tokens|seconds|tokens a second|limit|its seconds|times the limit");
    for (size_t i = 0; i < ASSAY_COUNT(parts); i++) {
        const json_t *part = assay_json_member(result, parts[i]);
        if (!part)
            continue;
        assay_cell(document, "%s", parts[i]);
        number_cell(document, "%.0f", part, "tokens");
        number_cell(document, "%.3f", part, "seconds");
        number_cell(document, "%.1f", part, "tokens_per_second");
        assay_cell(document, "%s", assay_json_text(part, "limit", "n/a"));
        number_cell(document, "%.3f", part, "limit_seconds");
        assay_number_cell(document, "%.3f",
                          assay_json_real(part, "seconds") /
                              assay_json_real(part, "limit_seconds"));
    }
    assay_table_end(document);
}

static int measure(const struct eval_context *eval, struct assay_bench *bench,
                   const struct arguments *args, struct assay_error *err)
{
    bench->model = eval->loaded.model;
    bench->backend = eval->backend;
    bench->kv = eval->caches[0];
    bench->exec = eval->exec;
    bench->context = eval->protocol.context;
    if (!args->values[FLAG_CHUNKS])
        bench->chunks = assay_ceil_div(assay_is_cpu(eval->backend) ? eval->backend->best.tile_rows
                                                                   : eval->backend->best.wave_rows,
                                       bench->context);
    json_t *figures = json_object();
    if (assay_bench_run(figures, bench, err) != 0) {
        json_decref(figures);
        return -1;
    }
    json_t *result = eval_result(eval, "bench"), *settings = json_object_get(result, "settings");
    assay_result_set_count(settings, "ctx", bench->context);
    assay_result_set_count(settings, "chunks", bench->chunks);
    assay_result_set_count(settings, "depth", bench->depth);
    assay_result_set_count(settings, "repeat", bench->repeat);
    int status =
        assay_result_merge(result, figures, err) != 0 ? -1 : deliver(args, result, print, err);
    json_decref(result);
    return status;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    struct assay_bench bench = {.prefill = 512, .decode = 128, .repeat = 3};
    if (flag_count(&bench.prefill, args, FLAG_PROMPT_TOKENS, 0, 1 << 20, err) != 0 ||
        flag_count(&bench.decode, args, FLAG_TOKENS, 0, 1 << 20, err) != 0 ||
        flag_count(&bench.depth, args, FLAG_DEPTH, 0, 1 << 20, err) != 0 ||
        flag_count(&bench.chunks, args, FLAG_CHUNKS, 0, 1 << 20, err) != 0 ||
        flag_count(&bench.repeat, args, FLAG_REPEAT, 1, 1000, err) != 0)
        return -1;
    if (args->values[FLAG_CHUNKS] && !bench.chunks && !bench.prefill && !bench.decode)
        return assay_fail(err, "--chunks, -p and -n are all 0, which leaves nothing to time");
    /* Elsewhere --chunks cannot be 0. */
    struct arguments rest = *args;
    rest.values[FLAG_CHUNKS] = NULL;
    struct eval_context eval = {0};
    int status = -1;
    if (eval_open(&eval, &rest, 1, err) == 0 && eval_open_device(&eval, args, err) == 0)
        status = measure(&eval, &bench, args, err);
    eval_close(&eval);
    return status;
}

const struct command command_bench = {
    .name = "bench",
    .usage = "MODEL [--chunks N] [-p N] [-n N] [-d DEPTH]",
    .summary = "Time an evaluation, prefill and decoding, against the limits of the hardware",
    .example = "model.gguf -p 512 -n 128 -d 4096",
    .flags =
        (const enum flag[]){FLAG_PROMPT_TOKENS, FLAG_TOKENS, FLAG_DEPTH, FLAG_CTX, FLAG_CHUNKS,
                            FLAG_REPEAT, FLAG_KV, FLAG_KV_ROTATE, FLAG_KV_TAIL, FLAG_ACTIVATIONS,
                            FLAG_UBATCH, FLAG_OFF, FLAG_DEVICE, FLAG_GPU_MEMORY, FLAG_END},
    .least_positionals = 1,
    .most_positionals = 1,
    .run = run,
};
