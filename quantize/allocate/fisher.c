/* To second order, errors e in the weights give a KLD of e F e^T / 2, where F is the Fisher
 * information. That is the mean of (g . e)^2 / 2 over random gradients g whose covariance is F. The
 * rows of a matrix are rounded independently, so each row's g . e is squared alone. One gradient
 * then gives as many samples as there are rows, and GPTQ's compensation within a row still counts.
 */
#include "quantize/allocate/fisher.h"

#include <math.h>

#include "base/progress.h"
#include "engine/backward_fit.h"
#include "engine/pass.h"
#include "eval/mean_klds.h"
#include "quantize/gptq/partial_model.h"
#include "quantize/gradient_dots.h"

struct estimate {
    const struct assay_source *partial;
    struct assay_gradient_dots dots;
    double *klds;
    size_t draws;
};

static int take_gradient(void *context, const struct assay_gradient *gradient,
                         struct assay_error *err)
{
    struct estimate *estimate = context;
    struct assay_view changes;
    if (!assay_partial_type(estimate->partial, gradient->index))
        return 0;
    if (assay_dot_gradient(&changes, &estimate->dots, gradient, estimate->partial,
                           gradient->values.cols, err) != 0)
        return -1;
    double *kld = &estimate->klds[gradient->index];
    for (size_t row = 0; row < changes.rows; row++) {
        const double change = *assay_floats_at(&changes, row);
        *kld += change * change / (2 * (double)estimate->draws);
    }
    if (!isfinite(*kld))
        return assay_fail(err, "the gradient of %s is not finite", gradient->tensor->name);
    return 0;
}

static size_t piece_tokens(const struct assay_chunks *chunks)
{
    return assay_min(ASSAY_FISHER_PIECE_TOKENS, chunks->context);
}

int assay_fisher_fit(struct assay_backend *backend, const struct assay_model *model,
                     const struct assay_chunks *chunks, struct assay_error *err)
{
    const struct assay_backward_plan plan = {.student = model,
                                             .context = piece_tokens(chunks),
                                             .most_chunks = assay_fisher_pieces(backend),
                                             .aside = assay_gradient_dots_bytes(model)};
    return assay_backward_fit(backend, &plan, err);
}

/* Each draw takes `each` pieces, and all are spread evenly over the text. */
static int draw_gradients(struct estimate *estimate, struct assay_backward *backward,
                          const struct assay_chunks *chunks, size_t each, struct assay_error *err)
{
    const struct assay_gradient_sink sink = {take_gradient, estimate};
    const size_t length = piece_tokens(chunks), draws = estimate->draws;
    int32_t *tokens = assay_alloc(each * length, sizeof *tokens, err);
    if (!tokens)
        return -1;
    struct assay_progress progress;
    assay_progress_start(&progress, (double)draws, "measuring each tensor's sensitivity");
    int status = 0;
    for (size_t draw = 0; status == 0 && draw < draws; draw++) {
        for (size_t i = 0; i < each; i++) {
            const size_t chunk = (i * draws + draw) * chunks->count / (each * draws);
            memcpy(tokens + i * length, chunks->tokens + chunk * chunks->context,
                   length * sizeof *tokens);
        }
        status = assay_backward_fisher(backward, tokens, each, &sink, err);
        assay_progress_add(&progress, 1);
    }
    assay_progress_end(&progress);
    free(tokens);
    return status;
}

/* A gradient does not see a token change its experts. So the estimates are scaled to add up to the
 * measured KLD of the whole partial model. */
static int allow_for_routing(double *klds, const struct assay_model *model,
                             const struct assay_source *partial, struct assay_chunks chunks,
                             struct assay_backend *backend, struct assay_error *err)
{
    double measured, sum = 0;
    if (assay_mean_klds(&measured, model, &partial, 1, chunks, backend, err) != 0)
        return -1;
    if (!isfinite(measured))
        return assay_fail(err, "the logits are not finite once the matrices are encoded");
    for (size_t i = 0; i < partial->tensor_count; i++)
        sum += klds[i];
    for (size_t i = 0; sum > 0 && i < partial->tensor_count; i++)
        klds[i] *= measured / sum;
    return 0;
}

int assay_estimate_tensor_klds(double *klds, const struct assay_model *model,
                               struct assay_source *partial, const struct assay_chunks *chunks,
                               struct assay_backend *backend, struct assay_error *err)
{
    for (size_t i = 0; i < partial->tensor_count; i++)
        assay_partial_show(partial, i, true);
    if (assay_fisher_fit(backend, model, chunks, err) != 0)
        return -1;
    struct assay_backward *backward =
        assay_backward_open(model, NULL, backend, piece_tokens(chunks), err);
    if (!backward)
        return -1;
    struct estimate estimate = {.partial = partial,
                                .dots.backend = backend,
                                .klds = klds,
                                .draws = assay_min(ASSAY_FISHER_DRAWS, chunks->count)};
    const size_t most =
        assay_min(assay_fisher_pieces(backend), assay_tile_chunks(backend, piece_tokens(chunks)));
    const int status = draw_gradients(&estimate, backward, chunks,
                                      assay_min(most, chunks->count / estimate.draws), err);
    assay_backward_close(backward);
    assay_gradient_dots_free(&estimate.dots);
    if (status != 0 || !model->hparams.n_experts)
        return status;
    return allow_for_routing(klds, model, partial, assay_chunks_part(*chunks, 0, estimate.draws),
                             backend, err);
}
