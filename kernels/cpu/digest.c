/* DIGEST on the CPU. */
#include "kernels/digest.h"
#include "kernels/cpu/internal.h"

static int digest_row(void *context, size_t row, void *scratch, struct assay_error *err)
{
    (void)err;
    const struct assay_op *op = ((const struct assay_cpu_job *)context)->op;
    const struct assay_view *in = &op->in;
    size_t from = op->slots ? (size_t)op->slots[row] : row;
    float *x = scratch,
          scale = in->row_scale && in->type->id == ASSAY_F16 ? in->row_scale[from] : 1;
    if (in->type->decode)
        in->type->decode(x, assay_view_row(in, from), in->cols);
    for (size_t i = 0; !in->type->decode && i < in->cols; i++)
        x[i] = (float)((const int32_t *)assay_view_row(in, from))[i];

    uint64_t sum = 0;
    uint32_t peak = 0;
    bool broken = false;
    for (uint32_t i = 0; i < in->cols; i++) {
        float value = x[i] * scale;
        sum += assay_digest_value(assay_bits_of(value), i);
        peak = (uint32_t)assay_max(peak, assay_finite_magnitude(value));
        broken |= !isfinite(value);
    }

    size_t share = op->origin.count ? assay_digest_rows(op) / op->origin.count : 1;
    struct assay_place place =
        op->origin.count ? op->origin.places[row / share] : (struct assay_place){0, (int32_t)row};
    struct assay_digest *digest = assay_view_row(&op->out, (size_t)place.sequence % op->out.rows);
#pragma omp critical(assay_digest)
    {
        digest->checksum +=
            assay_digest_row(sum, (uint32_t)place.position, (uint32_t)(row % share));
        digest->peak = (uint32_t)assay_max(digest->peak, peak);
        digest->broken =
            (uint32_t)assay_max(digest->broken, broken ? ~(uint32_t)place.position : 0);
    }
    return 0;
}

void assay_digest_cpu(struct assay_backend *backend, const struct assay_op *op)
{
    assay_cpu_spread(backend, op, digest_row, assay_digest_rows(op), 1,
                     op->in.cols * sizeof(float));
}
