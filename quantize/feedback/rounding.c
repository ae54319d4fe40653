#include "quantize/feedback/rounding.h"

#include <math.h>

#include "quantize/encode/encoders.h"
#include "quantize/offload.h"

int assay_read_weights(struct assay_matrix to, const struct assay_source *source,
                       const struct assay_tensor *tensor, size_t first_row, struct assay_error *err)
{
    if (assay_source_floats(source, tensor, to.data, first_row, to.rows, err) != 0)
        return -1;
    int finite = 1;
    for (size_t i = 0; i < to.rows * to.cols; i++)
        finite &= fabsf(to.data[i]) < INFINITY;
    return finite ? 0 : assay_refuse_weight(tensor, err);
}

/* Takes the decoded `blocks` from the weights `w`, and returns the squared error. */
static float leave_errors(float *w, size_t count, const struct assay_type *type, const void *blocks)
{
    float decoded[ASSAY_PANEL], squares = 0;
    type->decode(decoded, blocks, count);
    for (size_t i = 0; i < count; i++) {
        w[i] -= decoded[i];
        squares += w[i] * w[i];
    }
    return squares;
}

double assay_round_rows(char *out, const struct assay_type *type, struct assay_matrix w,
                        const struct assay_factor *factor, struct assay_matrix shift,
                        struct assay_matrix spare)
{
    const enum assay_isa isa = assay_best_isa();
    double loss = 0;
    for (size_t at = 0; at < w.cols; at += ASSAY_PANEL) {
        const size_t n = spare.cols = assay_min(ASSAY_PANEL, w.cols - at);
        assay_matrix_copy(spare, assay_matrix_part(w, 0, at, w.rows, n));
        if (factor)
            assay_product(spare, 1, 1, assay_matrix_part(w, 0, 0, w.rows, at),
                          assay_matrix_part(factor->parts, 0, at, at, n));
        for (size_t r = 0; r < w.rows; r++) {
            char *blocks = out + assay_row_bytes(type, r * w.cols + at);
            const float *x = assay_matrix_row(spare, r);
            if (!factor) {
                assay_encode(blocks, type, x, NULL, false, n, isa);
                loss += leave_errors(assay_matrix_row(w, r) + at, n, type, blocks);
                continue;
            }
            struct assay_panel panel = {.count = n,
                                        .w = factor->weights + at,
                                        .pulls = assay_matrix_row(factor->pulls, at)};
            for (size_t i = 0; i < n; i++)
                panel.x[i] = x[i] + (shift.data ? assay_matrix_row(shift, r)[at + i] : 0);
            loss += factor->unit * assay_encode_panel(blocks, type, &panel, isa);
            leave_errors(assay_matrix_row(w, r) + at, n, type, blocks);
        }
    }
    return loss;
}
