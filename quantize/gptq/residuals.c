#include "quantize/gptq/residuals.h"

/* How much of the way to the least-squares fit a matrix moves. The whole way would also fit the
 * noise of a short text. */
static const float gptaq_share = 0.5f;

/* In the main thread's `spare`. A chunk's first token is left out: it has massive activations,
 * whose errors would swamp those of all the others. */
static struct assay_matrix residuals_of(struct assay_pool_thread *main_thread,
                                        const struct assay_op *original,
                                        const struct assay_op *partial, size_t context,
                                        struct assay_error *err)
{
    const struct assay_matrix residuals = assay_matrix_in(
        &main_thread->spare, main_thread, original->out.rows, original->out.cols, err);
    if (!residuals.data)
        return residuals;
    const float scale = gptaq_share / original->scale;
    assay_blend(main_thread,
                (struct assay_blend){.out = residuals, .in = original->out, .scale = scale});
    assay_blend(main_thread, (struct assay_blend){
                                 .out = residuals, .in = partial->out, .kept = 1, .scale = -scale});
    for (size_t row = 0; row < residuals.rows; row += context)
        main_thread->backend->fill(main_thread->backend, assay_matrix_row(residuals, row), 0,
                                   residuals.cols * sizeof(float));
    return residuals;
}

/* A token's experts share its residual in proportion to their squared weights. Leaves each pick's
 * share in the main thread's `results`. */
static int upload_shares(struct assay_pool_thread *main_thread, const struct assay_routing *routing,
                         struct assay_error *err)
{
    struct assay_backend *backend = main_thread->backend;
    const size_t bytes = routing->picks * sizeof(float);
    float *shares = assay_alloc(1, bytes, err);
    int status = shares ? backend->download(backend, shares, routing->weight, bytes, err) : -1;
    for (float *own = shares; status == 0 && own < shares + routing->picks; own += routing->used) {
        float sum = 1e-30f;
        for (size_t k = 0; k < routing->used; k++)
            sum += own[k] * own[k];
        for (size_t k = 0; k < routing->used; k++)
            own[k] = own[k] * own[k] / sum;
    }
    if (status == 0)
        status = assay_area_fill(&main_thread->results, backend, shares, bytes, err);
    free(shares);
    return status;
}

/* An expert's input is weighted by the router, as in its Hessian. */
static int add_picks(struct assay_matrix sums, struct assay_pool_thread *main_thread,
                     struct assay_matrix residuals, const struct assay_op *matmul,
                     struct assay_error *err)
{
    struct assay_backend *backend = main_thread->backend;
    const struct assay_routing *routing = &matmul->routing;
    int32_t starts[ASSAY_MAX_EXPERTS + 1];
    struct assay_blend inputs = {
        .out = assay_matrix_in(&main_thread->values, main_thread, residuals.rows, sums.cols, err),
        .in = matmul->in,
        .scale = 1,
        .weights = routing->weight,
        .picks_per_token = 1};
    struct assay_blend owed = {.out = assay_matrix_in(&main_thread->blocks, main_thread,
                                                      residuals.rows, residuals.cols, err),
                               .in = assay_matrix_view(residuals),
                               .scale = 1,
                               .picks_per_token = routing->used};
    if (!inputs.out.data || !owed.out.data || upload_shares(main_thread, routing, err) != 0 ||
        backend->download(backend, starts, routing->starts, (routing->experts + 1) * sizeof *starts,
                          err) != 0)
        return -1;
    owed.weights = main_thread->results.data;
    for (size_t expert = 0; expert < routing->experts; expert++) {
        inputs.picks = owed.picks = routing->order + starts[expert];
        inputs.out.rows = owed.out.rows = (size_t)(starts[expert + 1] - starts[expert]);
        assay_blend(main_thread, inputs);
        assay_blend(main_thread, owed);
        const struct assay_matrix own =
            assay_matrix_part(sums, expert * residuals.cols, 0, residuals.cols, sums.cols);
        if (assay_add_products(main_thread, own, owed.out, inputs.out, err) != 0)
            return -1;
    }
    return 0;
}

int assay_add_residuals(struct assay_matrix sums, struct assay_pool_thread *main_thread,
                        const struct assay_tap *original, const struct assay_tap *partial,
                        enum assay_role role, size_t context, struct assay_error *err)
{
    const struct assay_op *matmul = &partial->matmuls[role];
    const bool is_routed = matmul->routing.experts;
    const struct assay_matrix residuals =
        residuals_of(main_thread, is_routed ? &original->combine : &original->matmuls[role],
                     is_routed ? &partial->combine : matmul, context, err);
    if (!residuals.data)
        return -1;
    if (is_routed)
        return add_picks(sums, main_thread, residuals, matmul, err);
    return assay_add_products(main_thread, sums, residuals,
                              assay_matrix_at(main_thread->values.data, residuals.rows, sums.cols),
                              err);
}
