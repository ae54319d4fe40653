/* The simulated GPU's kernels, but for attention. They wrap the CPU's in a GPU's types. */
#include "gguf/rounding.h"
#include "kernels/area.h"
#include "kernels/guard.h"
#include "kernels/kvarn.h"
#include "kernels/recurrent.h"
#include "tests/sim/sim.h"

static void on_cpu(struct assay_backend *backend, const struct assay_op *op)
{
    struct assay_backend *cpu = ((struct sim *)backend)->cpu;
    if (backend->failed)
        return;
    assay_queue(cpu, op);
    backend->failed = cpu->finish(cpu, &backend->failure) != 0;
}

static size_t wide_bytes(const struct assay_view *view)
{
    return view->rows * assay_view_of(&assay_types[ASSAY_F32], view->rows, view->cols).stride;
}

static size_t wide_in(const struct assay_op *op)
{
    return wide_bytes(&op->in);
}

static size_t wide_out(const struct assay_op *op)
{
    return wide_bytes(&op->out);
}

static struct assay_view in_workspace(const struct assay_op *op, const struct assay_view *like)
{
    struct assay_view view = assay_view_of(&assay_types[ASSAY_F32], like->rows, like->cols);
    view.data = op->workspace;
    return view;
}

static struct assay_op widened(const struct assay_op *op)
{
    struct assay_op wide = *op;
    wide.in = in_workspace(op, &op->in);
    for (size_t r = 0; r < op->in.rows; r++) {
        float *x = assay_view_row(&wide.in, r);
        op->in.type->decode(x, assay_view_row(&op->in, r), op->in.cols);
        for (size_t i = 0; op->in.row_scale && i < op->in.cols; i++)
            x[i] *= op->in.row_scale[r];
    }
    return wide;
}

static void decode(struct assay_backend *backend, const struct assay_op *op)
{
    on_cpu(backend, op);
    if (assay_fault_in(op).kind != ASSAY_FAULT_DECODER || op->in.type->id != ASSAY_IQ3_S)
        return;
    for (size_t r = 0; r < op->out.rows;
         r++) /* one group of 4 in each row comes from the next one's index */
        memcpy(assay_view_row(&op->out, r),
               (char *)assay_view_row(&op->out, r) + 4 * op->out.type->block_bytes,
               4 * op->out.type->block_bytes);
}

static void make_matmul_input(struct assay_backend *backend, const struct assay_op *op)
{
    struct assay_op wide = *op;
    enum assay_fault_kind fault = assay_fault_in(op).kind;
    size_t cols =
        op->out.cols - (fault == ASSAY_FAULT_TAIL && op->out.cols > 256 ? op->out.cols % 256 : 0);
    wide.out = in_workspace(op, &op->out);
    for (size_t r = 0; op->accumulate && r < op->out.rows; r++)
        memcpy(assay_view_row(&wide.out, r), assay_view_row(&op->out, r),
               op->out.cols * sizeof(float));
    on_cpu(backend, &wide);
    for (size_t r = 0; r < op->out.rows; r++) {
        float *y = assay_view_row(&wide.out, r), peak = 0;
        for (size_t i = 0; i < cols; i++)
            peak = assay_peak(peak, y[i]);
        if (op->out.row_scale)
            op->out.row_scale[r] = fault == ASSAY_FAULT_OVERFLOW ? 1 : assay_guard_scale(peak);
        for (size_t i = 0; op->out.row_scale && i < cols; i++)
            y[i] /= op->out.row_scale[r];
        op->out.type->round(assay_view_row(&op->out, r), y, cols);
    }
}

/* In short parts, from the last to the first. */
static void multiply(struct assay_backend *backend, const struct assay_op *op)
{
    const struct assay_op wide = widened(op);
    size_t run = assay_round_up(96, op->weight.type->block_weights),
           runs = assay_ceil_div(op->in.cols, run);
    for (size_t n = 0; n < runs; n++) {
        size_t first = (runs - 1 - n) * run, count = assay_min(run, op->in.cols - first);
        struct assay_op part = wide;
        part.in = assay_view_cols(wide.in, first, count);
        part.weight = assay_view_cols(wide.weight, first, count);
        part.accumulate |= n > 0;
        part.bias = n > 0 ? (struct assay_view){0} : wide.bias;
        on_cpu(backend, &part);
    }
}

static void on_widened(struct assay_backend *backend, const struct assay_op *op)
{
    const struct assay_op wide = widened(op);
    on_cpu(backend, &wide);
}

/* With the fault, expert 3 has the weights of expert 2. */
static void multiply_picks(struct assay_backend *backend, const struct assay_op *op)
{
    struct assay_op wide = widened(op);
    int32_t starts[ASSAY_MAX_EXPERTS + 1];
    if (assay_fault_in(op).kind == ASSAY_FAULT_EXPERT && op->routing.experts > 3) {
        wide.routing.starts =
            memcpy(starts, op->routing.starts, (op->routing.experts + 1) * sizeof *starts);
        starts[3] = starts[4];
    }
    on_cpu(backend, &wide);
}

typedef void column_thread(const struct assay_op *op, const struct assay_span *span, size_t col);

/* Runs a CUDA kernel's own threads, from the last to the first. */
static void run_threads(const struct assay_backend *backend, const struct assay_op *op,
                        column_thread *thread)
{
    for (size_t n = op->sequences.span_count * op->out.cols; !backend->failed && n-- > 0;)
        thread(op, &op->sequences.spans[n / op->out.cols], n % op->out.cols);
}

static void convolve(struct assay_backend *backend, const struct assay_op *op)
{
    run_threads(backend, op, assay_convolve_thread);
}

/* With the fault, each head's first row is lost on the way to memory. */
static void plant_state_fault(const struct assay_op *op, size_t matrix_rows)
{
    const size_t size = op->head_dim;
    for (size_t r = 0; assay_fault_in(op).kind == ASSAY_FAULT_STATE && r < op->state.rows; r++)
        for (size_t at = 0; at < op->state.cols; at += matrix_rows * size)
            memset((float *)assay_view_row(&op->state, r) + at, 0, size * sizeof(float));
}

static void recur(struct assay_backend *backend, const struct assay_op *op)
{
    on_cpu(backend, op);
    plant_state_fault(op, op->head_dim);
}

static void recur_by_channel(struct assay_backend *backend, const struct assay_op *op)
{
    run_threads(backend, op, assay_channel_delta_thread);
    plant_state_fault(op, op->head_dim);
}

static void scan(struct assay_backend *backend, const struct assay_op *op)
{
    run_threads(backend, op, assay_scan_thread);
    plant_state_fault(op, op->heads.size);
}

/* Stage by stage, as a block does, and each from its last lane to its first. */
static void round_tiles(struct assay_backend *backend, const struct assay_op *op)
{
    for (size_t task = assay_kvarn_tasks(op); !backend->failed && task-- > 0;) {
        struct assay_kvarn_tile tile;
        if (!assay_kvarn_open(&tile, op, task,
                              (char *)op->workspace + task * assay_kvarn_task_bytes(op)))
            continue;
        for (size_t stage = 0; stage < ASSAY_KVARN_STAGES; stage++)
            for (size_t lane = ASSAY_KVARN_LANES; lane-- > 0;)
                assay_kvarn_stage(&tile, stage, lane);
    }
}

static void round_matmul_input(struct assay_backend *backend, const struct assay_op *op)
{
    const struct assay_op wide = widened(op);
    make_matmul_input(backend, &wide); /* in place */
}

static size_t wide_both(const struct assay_op *op)
{
    return wide_in(op) + wide_out(op);
}

static void widen_and_narrow(struct assay_backend *backend, const struct assay_op *op)
{
    struct assay_op wide = widened(op);
    wide.workspace = (char *)op->workspace + wide_in(op);
    make_matmul_input(backend, &wide);
}

static bool is_decoded(const struct assay_op *op)
{
    return !op->weight.stored;
}

static bool can_fuse(const struct assay_op *op)
{
    return is_decoded(op) && !(op->off & ASSAY_TENSOR_CORES);
}

static bool is_few_rows(const struct assay_op *op)
{
    return op->weight.stored && op->in.type->id == ASSAY_F16 &&
           op->out.rows <= SIM_VECTOR_ROWS * assay_max(op->routing.used, 1);
}

static void backward_on_cpu(struct assay_backend *backend, const struct assay_op *op,
                            const struct assay_op *d)
{
    struct assay_backend *cpu = ((struct sim *)backend)->cpu;
    assay_queue_backward(cpu, op, d);
    backend->failed = cpu->finish(cpu, &backend->failure) != 0;
}

void sim_add_kernels(struct assay_backend *backend)
{
    static const struct assay_kernel_entry kernels[] = {
        {.name = "decode", .kind = ASSAY_OP_DECODE, .launch = decode},
        {.name = "gather", .kind = ASSAY_OP_GATHER, .launch = on_cpu},
        {"norm", ASSAY_OP_NORM, make_matmul_input, .workspace = wide_out},
        {"activate", ASSAY_OP_ACTIVATE, make_matmul_input, .workspace = wide_out},
        {"round", ASSAY_OP_ROUND, round_matmul_input, .workspace = wide_in},
        {"matvec", ASSAY_OP_MATMUL, multiply, is_few_rows, ASSAY_MATVEC, .workspace = wide_in},
        {"matmul", ASSAY_OP_MATMUL, multiply, is_decoded, .workspace = wide_in},
        {"gated", ASSAY_OP_GATED, widen_and_narrow, can_fuse, ASSAY_FUSION, .workspace = wide_both},
        {"experts_matvec", ASSAY_OP_EXPERTS, on_widened, is_few_rows, ASSAY_MATVEC,
         .workspace = wide_in},
        {"experts", ASSAY_OP_EXPERTS, multiply_picks, is_decoded, .workspace = wide_in},
        {"squares", ASSAY_OP_SQUARES, on_widened, .workspace = wide_in},
        {.name = "heads", .kind = ASSAY_OP_HEADS, .launch = on_cpu},
        {.name = "score", .kind = ASSAY_OP_SCORE, .launch = on_cpu},
        {.name = "route", .kind = ASSAY_OP_ROUTE, .launch = on_cpu},
        {.name = "combine", .kind = ASSAY_OP_COMBINE, .launch = on_cpu},
        {"convolve", ASSAY_OP_CONVOLVE, on_cpu, .needs = ASSAY_FUSION},
        {.name = "convolve_plain", .kind = ASSAY_OP_CONVOLVE, .launch = convolve},
        {"delta_by_channel", ASSAY_OP_DELTA, recur_by_channel, .takes = assay_decays_by_channel},
        {.name = "delta", .kind = ASSAY_OP_DELTA, .launch = recur},
        {.name = "scan", .kind = ASSAY_OP_SCAN, .launch = scan},
        {"hadamard", ASSAY_OP_HADAMARD, round_matmul_input, .workspace = wide_in},
        {.name = "dots", .kind = ASSAY_OP_DOTS, .launch = on_cpu},
        {.name = "inject", .kind = ASSAY_OP_INJECT, .launch = on_cpu},
        {"group_norm", ASSAY_OP_GROUP_NORM, make_matmul_input, NULL,
         ASSAY_FUSION | ASSAY_TENSOR_CORES, .workspace = wide_out},
        {"mix", ASSAY_OP_MIX, widen_and_narrow, NULL, ASSAY_FUSION | ASSAY_TENSOR_CORES,
         .workspace = wide_both},
        {"kvarn", ASSAY_OP_KVARN, round_tiles, .workspace = assay_kvarn_workspace},
        {.name = "digest", .kind = ASSAY_OP_DIGEST, .launch = on_cpu},
    };
    assay_add_kernels(backend, kernels, ASSAY_COUNT(kernels));
    if (getenv("ASSAY_SIM_NO_BACKWARD")) /* for the tests of what takes its place */
        return;
    for (enum assay_op_kind kind = 0; kind < ASSAY_OP_LIMIT; kind++)
        if (((struct sim *)backend)->cpu->backward[kind].launch)
            backend->backward[kind].launch = backward_on_cpu;
}
