#include "eval/bench/bench.h"

#include "api/commands.h"
#include "api/shared/eval_context.h"
#include "kernels/device.h"

/* As many as the device takes in one step. */
static size_t default_chunks(const struct assay_backend *backend, size_t context)
{
    const size_t rows = assay_is_cpu(backend) ? backend->best.tile_rows : backend->best.wave_rows;
    return assay_ceil_div(rows, context);
}

static int measure(json_t **result, const struct assay_eval_context *eval, struct assay_error *err)
{
    const struct assay_request *request = eval->request;
    struct assay_bench bench = {.model = eval->loaded.model,
                                .backend = eval->backend,
                                .kv = eval->caches[0],
                                .exec = eval->exec,
                                .chunks = request->bench.chunks,
                                .context = eval->protocol.context,
                                .prefill = request->bench.prefill,
                                .decode = request->bench.decode,
                                .depth = request->bench.depth,
                                .repeat = request->repeat};
    if (!ASSAY_GIVEN(request, bench.chunks))
        bench.chunks = default_chunks(eval->backend, bench.context);
    json_t *figures = json_object();
    if (assay_bench_run(figures, &bench, err) != 0) {
        json_decref(figures);
        return -1;
    }
    json_t *start = assay_eval_result(eval), *settings = json_object_get(start, "settings");
    assay_result_set_count(settings, "ctx", bench.context);
    assay_result_set_count(settings, "chunks", bench.chunks);
    assay_result_set_count(settings, "depth", bench.depth);
    assay_result_set_count(settings, "repeat", bench.repeat);
    return assay_finish_result(result, start, figures, err);
}

static int run(json_t **result, const struct assay_request *request, struct assay_error *err)
{
    if (ASSAY_GIVEN(request, bench.chunks) && !request->bench.chunks && !request->bench.prefill &&
        !request->bench.decode)
        return assay_fail(err, "--chunks, -p and -n are all 0, which leaves nothing to time");
    struct assay_eval_context eval = {0};
    int status = -1;
    if (assay_eval_open(&eval, request, err) == 0 && assay_eval_open_device(&eval, err) == 0)
        status = measure(result, &eval, err);
    assay_eval_close(&eval);
    return status;
}

const struct assay_command assay_command_bench = {
    .name = "bench",
    .usage = "MODEL [--chunks N] [-p N] [-n N] [-d DEPTH]",
    .bit = ASSAY_IN_BENCH,
    .least_positionals = 1,
    .most_positionals = 1,
    .run = run,
};
