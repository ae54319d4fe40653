/* SCORE: logits reduced to a log-likelihood and a KL divergence. */
#include "kernels/audit/audit.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"
#include "kernels/audit/reference.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    const size_t rows = op->out.rows;
    return is_f32(&op->out, rows, 4) && is_f32(&op->in, rows, op->in.cols) &&
           is_f32(&op->base_logits, rows, op->in.cols);
}

static size_t index_limit(const struct assay_op *op)
{
    return op->in.cols;
}

static int compare(struct assay_audit *audit, const struct assay_reference *reference,
                   struct assay_error *err)
{
    (void)err;
    const struct assay_snapshot *snapshot = reference->snapshot;
    const struct assay_op *op = &reference->op;
    for (size_t r = 0, row = snapshot->window.first; r < op->out.rows; r++, row++) {
        const struct assay_score *found = assay_written_row(snapshot, r),
                                 *expected = assay_view_row(&op->out, r);
        assay_audit_number(audit, row, 0, found->nll, expected->nll, 1e-5 + 1e-6 * expected->nll);
        if (!op->base_logits.data)
            continue;
        assay_audit_number(audit, row, 1, found->base_nll, expected->base_nll,
                           1e-5 + 1e-6 * expected->base_nll);
        assay_audit_number(audit, row, 2, found->kld, expected->kld, 1e-6 + 1e-5 * expected->kld);
        assay_audit_number(audit, row, 3, found->same_top, expected->same_top, 0);
    }
    return 0;
}

static void list_cases(struct assay_listing *list)
{
    static const size_t vocab_sizes[] = {3, 37, 411, 4525, 49779};
    for (size_t n = 0; n < 2 * ASSAY_COUNT(vocab_sizes); n++) {
        const size_t cols = vocab_sizes[n / 2];
        const struct assay_op op = {.kind = ASSAY_OP_SCORE,
                                    .out = matrix(ASSAY_F32, 3, 4),
                                    .in = matrix(ASSAY_F32, 3, cols),
                                    .base_logits = matrix_if(n % 2, 3, cols),
                                    .indices = (int32_t *)present};
        assay_add_case(list, (struct assay_case){.op = op}, "vocabulary=%zu%s", cols,
                       n % 2 ? ",paired" : "");
    }
}

/* clang-format off */
const struct assay_op_info assay_score_info = {
    .name = "score",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN_2, base_logits, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(INDICES, indices, ASSAY_READ, ASSAY_ALL_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .validate = validate,
    .index_limit = index_limit,
    .compare = compare,
    .list_cases = list_cases,
};
/* clang-format on */
