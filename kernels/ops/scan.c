/* SCAN: the selective scan of Mamba-2. */
#include <math.h>

#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"
#include "kernels/recurrent.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    const struct assay_scan *scan = &op->scan;
    const size_t cols = op->out.cols, size = op->heads.size;
    if (!recurrence_fits(op) || !is_head(op->head_dim, cols) || op->head_dim > ASSAY_MAX_HEAD ||
        op->in.cols <= cols || size > ASSAY_MAX_SCAN_STATE ||
        !is_head(2 * size, op->in.cols - cols))
        return false;
    const size_t heads = cols / op->head_dim, groups = (op->in.cols - cols) / (2 * size);
    return heads % groups == 0 && is_f32(&scan->dt, op->out.rows, heads) &&
           is_f32(&scan->dt_bias, 1, heads) && is_f32(&scan->a, heads, 1) &&
           is_f32(&scan->d, heads, 1) && is_f32(&op->state, op->state.rows, cols * size);
}

static struct assay_view magnitudes_of(struct assay_reference *reference, struct assay_view view)
{
    if (!view.data)
        return view;
    view = assay_reference_widen(reference, view, false);
    for (size_t row = 0; view.data && row < view.rows; row++) {
        float *x = assay_view_row(&view, row);
        for (size_t i = 0; i < view.cols; i++)
            x[i] = fabsf(x[i]);
    }
    return view;
}

/* The result is a sum of products, over the state's rows and the earlier tokens. The same scan of
 * the factors' magnitudes gives the size that it would have if nothing cancelled. */
static void run_reference(struct assay_reference *reference, struct assay_backend *cpu)
{
    struct assay_op sizes = reference->op;
    sizes.in = magnitudes_of(reference, sizes.in);
    sizes.state = magnitudes_of(reference, sizes.state);
    sizes.scan.d = magnitudes_of(reference, sizes.scan.d);
    sizes.out = assay_reference_matrix(reference, sizes.out.rows, sizes.out.cols);
    reference->magnitude = sizes.out;
    if (reference->failed)
        return;
    assay_queue(cpu, &sizes);
    assay_queue(cpu, &reference->op);
}

/* `longest_value` is the most that one token adds to a matrix, and the most that one starts from.
 */
static void prepare_bounds(struct assay_bounds *bounds)
{
    const struct assay_op *op = &bounds->reference->op;
    double added = 0;
    for (size_t row = 0; row < op->out.rows; row++)
        for (size_t head = 0; head < op->scan.dt.cols; head++) {
            const struct assay_scan_token token = assay_scan_token_at(op, row, head);
            added = fmax(added, token.step * assay_length(token.x, op->head_dim) *
                                    assay_length(token.b, op->heads.size));
        }
    bounds->segment = op->head_dim;
    bounds->state_segment = op->heads.size * op->head_dim;
    bounds->longest_value = added + assay_longest_state(bounds);
}

static double bound(const struct assay_bounds *bounds, size_t row, size_t col)
{
    const float *sizes = assay_view_row(&bounds->reference->magnitude, row);
    return ASSAY_FP32_SLACK * assay_length(sizes + col, bounds->segment) + 1e-30;
}

static void list_cases(struct assay_listing *list)
{
    static const struct mixer {
        size_t head_dim, heads, groups, state_size;
    } sizes[] = {{8, 1, 1, 4}, {40, 6, 2, 24}, {64, 4, 1, 128}, {80, 2, 2, 256}, {80, 4, 2, 64}};
    const size_t layout_count = ASSAY_COUNT(recurrent_layouts);
    for (size_t n = 0; n < layout_count * ASSAY_COUNT(sizes); n++) {
        const struct span_layout *layout = &recurrent_layouts[n % layout_count];
        const struct mixer mixer = sizes[n / layout_count];
        struct assay_case test = {.op = {.kind = ASSAY_OP_SCAN,
                                         .sequences.context = STATE_CONTEXT,
                                         .head_dim = mixer.head_dim,
                                         .heads.size = mixer.state_size}};
        struct assay_op *op = &test.op;
        size_t rows;
        assay_place_spans(&test, &rows, layout);
        op->out = matrix(ASSAY_F32, rows, mixer.heads * mixer.head_dim);
        op->in = matrix(ASSAY_F32, rows, op->out.cols + 2 * mixer.groups * mixer.state_size);
        op->scan.dt = matrix(ASSAY_F32, rows, mixer.heads);
        op->scan.dt_bias = matrix(ASSAY_F32, 1, mixer.heads);
        op->scan.a = op->scan.d = matrix(ASSAY_F32, mixer.heads, 1);
        op->state =
            matrix_if(layout != recurrent_layouts, STATE_ROWS, op->out.cols * mixer.state_size);
        assay_add_case(list, test, "%s,d=%zu,heads=%zu/%zu,state=%zu", layout->name, mixer.head_dim,
                       mixer.groups, mixer.heads, mixer.state_size);
    }
}

/* Decays are negative. Some heads get a long memory, and some a short one. */
static void adjust_case(float *values, size_t row, const struct assay_op *op,
                        enum assay_operand_id id)
{
    (void)op;
    if (id == ASSAY_OPERAND_WEIGHT)
        *values = -fabsf(*values) * (row % 3 == 1 ? 20 : 0.02f);
}

/* clang-format off */
const struct assay_op_info assay_scan_info = {
    .name = "scan",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN_2, scan.dt, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN_3, scan.d, ASSAY_READ, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(WEIGHT, scan.a, ASSAY_READ, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(BIAS, scan.dt_bias, ASSAY_READ, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(STATE, state, ASSAY_READ | ASSAY_WRITTEN | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(SPANS, sequences.spans, ASSAY_READ, ASSAY_ALL_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .recurrent = true,
    .validate = validate,
    .run_reference = run_reference,
    .prepare_bounds = prepare_bounds,
    .bound = bound,
    .state_bound = assay_matrix_state_bound,
    .list_cases = list_cases,
    .adjust_case = adjust_case,
};
/* clang-format on */
