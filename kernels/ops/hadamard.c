/* HADAMARD: the rotation of a whole row, for weights that are stored in a rotated basis. */
#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    const size_t cols = op->in.cols, block = op->heads.hadamard, tile = op->heads.size;
    return (is_matmul_input(&op->in) || is_f32(&op->in, op->in.rows, cols)) &&
           op->out.type == op->in.type && !op->out.stored && op->out.rows == op->in.rows &&
           op->out.cols == cols &&
           (op->in.type->id == ASSAY_F16 || (!op->in.row_scale && !op->out.row_scale)) &&
           block >= 8 && block <= ASSAY_MAX_HADAMARD && !(block & (block - 1)) &&
           cols % block == 0 && is_f32(&op->weight, 1, cols) && is_f32(&op->factor, 1, cols) &&
           (!op->head_dim || (tile && cols % tile == 0 && tile % op->head_dim == 0));
}

static void prepare_bounds(struct assay_bounds *bounds)
{
    bounds->segment = bounds->reference->op.heads.hadamard;
}

/* The forms are a matmul's input with signs, one that is also regrouped, one with neither, and a
 * table's rows. The widest row takes the CUDA kernel more than one round. */
static void list_cases(struct assay_listing *list)
{
    static const size_t shapes[][2] = {{8, 24}, {64, 192}, {1024, 9216}, {8192, 24576}};
    for (size_t n = 0; n < 4 * ASSAY_COUNT(shapes); n++) {
        const size_t block = shapes[n / 4][0], cols = shapes[n / 4][1], form = n % 4;
        struct assay_op op = {.kind = ASSAY_OP_HADAMARD,
                              .in = form < 3 ? matmul_input(list, 5, cols, form < 2)
                                             : matrix(ASSAY_F32, 5, cols),
                              .weight = matrix_if(form < 2, 1, cols),
                              .factor = matrix_if(form == 3, 1, cols),
                              .head_dim = form == 1 ? cols / 6 : 0,
                              .heads = {.hadamard = block, .size = form == 1 ? cols / 3 : 0}};
        op.out = form < 3 ? matmul_input(list, 5, cols, true) : op.in;
        assay_add_case(list, (struct assay_case){.op = op, .huge_weight = form == 0},
                       "block=%zu,form=%zu", block, form);
    }
}

/* clang-format off */
const struct assay_op_info assay_hadamard_info = {
    .name = "hadamard",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(OUT_GUARD, out.row_scale, ASSAY_WRITTEN | ASSAY_OPTIONAL, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN_GUARD, in.row_scale, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(WEIGHT, weight, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(IN_2, factor, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .validate = validate,
    .prepare_bounds = prepare_bounds,
    .bound = assay_elementwise_bound,
    .list_cases = list_cases,
};
/* clang-format on */
