/* ACTIVATE: an activation function, times an optional factor. */
#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    const size_t rows = op->out.rows, cols = op->out.cols;
    const bool is_gate = op->activation == ASSAY_SIGMOID || op->activation == ASSAY_SOFTPLUS;
    if (op->head_dim && !(is_gate && op->factor.data && is_head(op->head_dim, cols)))
        return false;
    return is_f32_or_f16(&op->out) && (unsigned)op->activation <= ASSAY_CLAMPED_SILU &&
           is_f32(&op->in, rows, op->head_dim ? cols / op->head_dim : cols) &&
           is_f32(&op->factor, rows, cols);
}

static void list_common_activations(struct assay_listing *list)
{
    static const size_t widths[] = {5, 64, 288, 577, 1023, 1025, 2880, 4099};
    for (size_t n = 0; n < 3 * ASSAY_COUNT(widths); n++) {
        const size_t cols = widths[n / 3], rows = n % 2 ? 9 : 3;
        const bool huge = n % 4 == 3;
        const struct assay_op op = {.kind = ASSAY_OP_ACTIVATE,
                                    .out = matmul_input(list, rows, cols, true),
                                    .in = matrix(ASSAY_F32, rows, cols),
                                    .factor = matrix_if(n % 5 > 0, rows, cols),
                                    .activation = n % 3};
        assay_add_case(list, (struct assay_case){.op = op, .huge = huge}, "%zux%zu,form=%zu%s",
                       rows, cols, n % 3, huge ? ",huge" : "");
    }
}

static void list_limited_activations(struct assay_listing *list)
{
    static const size_t widths[] = {5, 288, 1025, 4099};
    for (size_t n = 0; n < 3 * ASSAY_COUNT(widths); n++) {
        const size_t cols = widths[n / 3], rows = n % 2 ? 9 : 3;
        struct assay_op op = {.kind = ASSAY_OP_ACTIVATE,
                              .out = matrix(ASSAY_F32, rows, cols),
                              .in = matrix(ASSAY_F32, rows, cols),
                              .scale = n % 2 ? 30 : 3,
                              .activation = ASSAY_SIGMOID + n % 3};
        if (op.activation != ASSAY_SOFT_CAP) {
            op.out = matmul_input(list, rows, cols, true);
            op.factor = op.in;
        }
        assay_add_case(list, (struct assay_case){.op = op}, "%zux%zu,form=%d", rows, cols,
                       (int)op.activation);
    }
}

static void list_scaled_activations(struct assay_listing *list)
{
    static const size_t widths[] = {5, 288, 1025, 4099};
    for (size_t n = 0; n < 2 * ASSAY_COUNT(widths); n++) {
        const size_t cols = widths[n / 2], rows = n / 2 % 2 ? 9 : 3;
        const struct assay_op op = {.kind = ASSAY_OP_ACTIVATE,
                                    .out = matmul_input(list, rows, cols, true),
                                    .in = matrix(ASSAY_F32, rows, cols),
                                    .factor = matrix(ASSAY_F32, rows, cols),
                                    .scale = n % 2 ? 3 : 0.7f,
                                    .activation = n % 2 ? ASSAY_CLAMPED_SILU : ASSAY_SOFTPLUS};
        assay_add_case(list, (struct assay_case){.op = op}, "%zux%zu,form=%d", rows, cols,
                       (int)op.activation);
    }
}

static void list_gates_of_heads(struct assay_listing *list)
{
    static const size_t heads[][2] = {{1, 8}, {3, 72}, {6, 64}, {72, 128}}; /* count, size */
    for (size_t n = 0; n < 2 * ASSAY_COUNT(heads); n++) {
        const size_t count = heads[n / 2][0], size = heads[n / 2][1], rows = n / 2 % 2 ? 9 : 3;
        const struct assay_op op = {.kind = ASSAY_OP_ACTIVATE,
                                    .out = matmul_input(list, rows, count * size, true),
                                    .in = matrix(ASSAY_F32, rows, count),
                                    .factor = matrix(ASSAY_F32, rows, count * size),
                                    .head_dim = size,
                                    .scale = 1,
                                    .activation = n % 2 ? ASSAY_SIGMOID : ASSAY_SOFTPLUS};
        assay_add_case(list, (struct assay_case){.op = op}, "%zux%zu,form=%d,heads=%zu", rows,
                       count * size, (int)op.activation, count);
    }
}

static void list_cases(struct assay_listing *list)
{
    list_common_activations(list);
    list_limited_activations(list);
    list_scaled_activations(list);
    list_gates_of_heads(list);
}

/* Takes an activation that has limits past them. */
static void adjust_case(float *values, size_t row, const struct assay_op *op,
                        enum assay_operand_id id)
{
    (void)row;
    (void)id;
    for (size_t i = 0; op->activation > ASSAY_IDENTITY && i < op->in.cols; i++)
        values[i] *= 5;
}

/* clang-format off */
const struct assay_op_info assay_activate_info = {
    .name = "activate",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(OUT_GUARD, out.row_scale, ASSAY_WRITTEN | ASSAY_OPTIONAL, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN_2, factor, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_RESULT_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .validate = validate,
    .bound = assay_elementwise_bound,
    .list_cases = list_cases,
    .adjust_case = adjust_case,
};
/* clang-format on */
