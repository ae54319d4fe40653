/* GATED: the gate and up matmuls of a feed-forward network, fused with their activation. */
#include <math.h>

#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"
#include "kernels/cpu/matmul.h"

static bool is_stack(const struct assay_op *op, const struct assay_view *matrix, size_t matrices)
{
    return matrix->type == op->in.type && !matrix->stored &&
           matrix->rows == matrices * op->out.cols && matrix->cols == op->in.cols;
}

static bool validate(const struct assay_op *op, struct assay_range window)
{
    if (!is_matmul_input(&op->in) || op->out.type != op->in.type || op->out.stored ||
        op->activation > ASSAY_IDENTITY)
        return false;
    if (!op->routing.expert)
        return op->up.data && is_stack(op, &op->weight, 1) && is_stack(op, &op->up, 1) &&
               op->in.rows == op->out.rows && !op->routing.picks;
    const size_t experts = op->routing.experts;
    if (!picks_fit(op, window))
        return false;
    if (!op->up.data)
        return is_stack(op, &op->weight, 2 * experts);
    return is_stack(op, &op->weight, experts) && is_stack(op, &op->up, experts);
}

/* The magnitudes are the rows of the gate's matmul, and then those of the other. */
static void run_reference(struct assay_reference *reference, struct assay_backend *cpu)
{
    assay_queue(cpu, &reference->op);
    if (!cpu->failed)
        reference->magnitude =
            assay_reference_widen(reference, assay_gated_matmuls(cpu, &reference->op), false);
}

static void prepare_bounds(struct assay_bounds *bounds)
{
    const struct assay_op *op = &bounds->reference->op;
    assay_prepare_matmul_bounds(bounds);
    bounds->up_rms = op->up.data ? assay_weight_rms(&op->up) : bounds->weight_rms;
}

/* Each factor has a matmul's error. No activation is larger than its argument, or steeper
 * than 1.13. */
static double bound(const struct assay_bounds *bounds, size_t row, size_t col)
{
    (void)col;
    const struct assay_op *op = &bounds->reference->op;
    const float *gate = assay_view_row(&bounds->reference->magnitude, row),
                *up = assay_view_row(&bounds->reference->magnitude, op->out.rows + row);
    double input = assay_row_length(&op->in, row * op->in.rows / op->out.rows), squares = 0;
    for (size_t i = 0; i < op->out.cols; i++) {
        double g = fabsf(gate[i]), u = fabsf(up[i]);
        double error =
            1.13 * fmax(g, input * bounds->weight_rms) * u + g * fmax(u, input * bounds->up_rms);
        squares += isfinite(error) ? error * error : 0;
    }
    return assay_matmul_slack(op->in.cols) * sqrt(squares) +
           ASSAY_FP32_SLACK * assay_row_length(&op->out, row);
}

/* Rows whose guard is 64 give results beyond fp16's range. The last two have more tiles than a card
 * has multiprocessors. */
static void list_dense(struct assay_listing *list)
{
    static const size_t sizes[][3] = {{1, 8, 8},      {9, 136, 13},    {130, 264, 576},
                                      {13, 72, 2880}, {300, 8712, 72}, {2310, 904, 40}};
    for (size_t n = 0; n < 2 * ASSAY_COUNT(sizes); n++) {
        size_t rows = sizes[n / 2][0], outputs = sizes[n / 2][1], inputs = sizes[n / 2][2];
        struct assay_op op = {.kind = ASSAY_OP_GATED,
                              .out = matmul_input(list, rows, outputs, true),
                              .in = matmul_input(list, rows, inputs, n % 2),
                              .up = decoded(list, outputs, inputs),
                              .weight = decoded(list, outputs, inputs),
                              .activation = n % 3 ? ASSAY_SILU : ASSAY_GELU};
        assay_add_case(list, (struct assay_case){.op = op}, "%zux%zux%zu%s", rows, outputs, inputs,
                       n % 2 ? ",huge" : "");
    }
}

static void list_routed(struct assay_listing *list)
{
    static const size_t sizes[][2] = {{8, 8},    {136, 288}, {200, 40},
                                      {24, 544}, {16, 64},   {328, 72}};
    for (size_t n = 0; n < 2 * ASSAY_COUNT(routing_sizes); n++) {
        const struct routing_size size = routing_sizes[n / 2];
        const size_t outputs = sizes[n / 2][0], inputs = sizes[n / 2][1];
        const bool joined = n % 2, huge = n % 4 == 1 || n % 4 == 2;
        struct assay_op op = {.kind = ASSAY_OP_GATED,
                              .in = matmul_input(list, size.tokens, inputs, huge),
                              .weight =
                                  decoded(list, (1 + joined) * size.experts * outputs, inputs),
                              .activation = joined ? ASSAY_GELU : ASSAY_SILU,
                              .routing = routing_for(size)};
        op.out = matmul_input(list, op.routing.picks, outputs, true);
        if (!joined)
            op.up = op.weight;
        assay_add_case(list, (struct assay_case){.op = op}, "tokens=%zu,experts=%zu/%zu%s%s",
                       size.tokens, size.used, size.experts, joined ? ",fused" : "",
                       huge ? ",huge" : "");
    }
}

static void list_cases(struct assay_listing *list)
{
    list_dense(list);
    list_routed(list);
}

/* clang-format off */
const struct assay_op_info assay_gated_info = {
    .name = "gated",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(OUT_GUARD, out.row_scale, ASSAY_WRITTEN | ASSAY_OPTIONAL, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN_GUARD, in.row_scale, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(WEIGHT, weight, ASSAY_READ, ASSAY_WEIGHT_ROWS),
        ASSAY_OPERAND(IN_2, up, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_WEIGHT_ROWS),
        ASSAY_ROUTING_OPERANDS(ASSAY_READ | ASSAY_OPTIONAL),
        ASSAY_PLACES_OPERAND,
    },
    .matmuls = 2,
    .validate = validate,
    .run_reference = run_reference,
    .prepare_bounds = prepare_bounds,
    .bound = bound,
    .list_cases = list_cases,
};
/* clang-format on */
