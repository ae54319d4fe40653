#include "engine/backward_fit.h"

#include "base/text.h"
#include "engine/backward.h"
#include "engine/dry_run.h"
#include "engine/fit.h"
#include "engine/pass.h"

static int ignore(void *context, const struct assay_gradient *gradient, struct assay_error *err)
{
    (void)context;
    (void)gradient;
    (void)err;
    return 0;
}

static int run_tile(struct assay_backward *backward, const struct assay_backward_plan *plan,
                    const int32_t *tokens, size_t chunks, struct assay_error *err)
{
    const struct assay_gradient_sink sink = {ignore, NULL};
    double kld;
    if (!plan->teacher)
        return assay_backward_fisher(backward, tokens, chunks, &sink, err);
    if (assay_backward_teach(backward, tokens, chunks, err) != 0)
        return -1;
    return assay_backward_run(&kld, backward, NULL, chunks, &sink, err);
}

/* What one tile takes with `kept` layers. Its tokens differ, so that the tables have as many rows
 * as they ever do. */
static int tile_bytes(size_t *bytes, const struct assay_backend *backend,
                      const struct assay_backward_plan *plan, size_t kept, struct assay_error *err)
{
    const size_t chunks = assay_tile_chunks(backend, plan->context), rows = chunks * plan->context;
    struct assay_backend copy;
    assay_copy_for_dry_run(&copy, backend);
    int32_t *tokens = assay_alloc(rows, sizeof *tokens, err);
    if (!tokens)
        return -1;
    for (size_t i = 0; i < rows; i++)
        tokens[i] = (int32_t)(i % plan->student->hparams.vocab_size);
    struct assay_backward *backward =
        assay_backward_open(plan->student, plan->teacher, &copy, plan->context, err);
    int status = -1;
    if (backward && assay_backward_keep(backward, kept, err) == 0)
        status = run_tile(backward, plan, tokens, chunks, err);
    assay_backward_close(backward);
    free(tokens);
    *bytes = copy.memory_peak;
    return status;
}

int assay_backward_fit(struct assay_backend *backend, const struct assay_backward_plan *plan,
                       struct assay_error *err)
{
    struct assay_batch_limits *limits = &backend->limits;
    *limits = backend->best;
    const size_t room = backend->memory_limit ? assay_free_memory(backend) : SIZE_MAX;
    size_t bytes = 0;
    for (size_t chunks = assay_min(plan->most_chunks, assay_tile_chunks(backend, plan->context));
         chunks > 0; chunks /= 2) {
        if (backend->memory_limit)
            limits->tile_rows = chunks * plan->context;
        if (tile_bytes(&bytes, backend, plan, 0, err) != 0)
            return -1;
        bytes += plan->aside;
        if (bytes > room)
            continue;
        const size_t more = (room - bytes) / assay_wave_row_bytes(plan->student, assay_backward_kv);
        if (plan->wave_chunks && backend->memory_limit)
            limits->wave_rows = plan->wave_chunks * plan->context;
        limits->wave_rows = assay_min(limits->wave_rows, limits->tile_rows + more);
        return 0;
    }
    char needed[32], spare[32];
    return assay_fail_machine(err, "a backward pass needs %s of GPU memory, but %s has %s to spare",
                              assay_format_bytes(needed, (double)bytes), backend->name,
                              assay_format_bytes(spare, (double)room));
}

/* A tenth of the memory is left for the libraries and for other programs. */
int assay_backward_keepable(size_t *layers, const struct assay_backend *backend,
                            const struct assay_backward_plan *plan, struct assay_error *err)
{
    const size_t room = backend->memory_limit ? assay_free_memory(backend) / 10 * 9 : 0,
                 beside = plan->aside + backend->limits.wave_rows *
                                            assay_wave_row_bytes(plan->student, assay_backward_kv);
    *layers = 0;
    for (size_t most = room > beside ? plan->student->hparams.n_layers : 0; *layers < most;) {
        const size_t tried = (*layers + most + 1) / 2;
        size_t bytes;
        if (tile_bytes(&bytes, backend, plan, tried, err) != 0)
            return -1;
        if (bytes <= room - beside)
            *layers = tried;
        else
            most = tried - 1;
    }
    return 0;
}
