#include "kernels/cpu/cpu.h"

#include <omp.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/progress.h"
#include "kernels/cpu/backward/backward.h"
#include "kernels/cpu/blas.h"
#include "kernels/cpu/internal.h"

static void *alloc(struct assay_backend *backend, size_t bytes, struct assay_error *err)
{
    (void)backend;
    void *memory = assay_alloc_aligned(bytes);
    if (!memory)
        assay_fail_machine(err, "out of memory: wanted %zu MiB", bytes >> 20);
    return memory;
}

static void release(struct assay_backend *backend, void *memory)
{
    (void)backend;
    free(memory);
}

static int finish(struct assay_backend *backend, struct assay_error *err)
{
    return assay_backend_status(backend, err);
}

static void fill_bytes(struct assay_backend *backend, void *to, int byte, size_t bytes)
{
    (void)backend;
    memset(to, byte, bytes);
}

static void upload(struct assay_backend *backend, void *to, const void *host, size_t bytes)
{
    (void)backend;
    memcpy(to, host, bytes);
}

static int download(struct assay_backend *backend, void *host, const void *from, size_t bytes,
                    struct assay_error *err)
{
    memcpy(host, from, bytes);
    return finish(backend, err);
}

static int stream_in(struct assay_backend *backend, void *to, size_t rows, size_t row_bytes,
                     assay_filler *fill, void *context, struct assay_error *err)
{
    (void)row_bytes;
    if (finish(backend, err) != 0)
        return -1;
    return fill(context, to, 0, rows, err);
}

/* Nothing is ever in flight. */
static void mark(struct assay_backend *backend)
{
    (void)backend;
}

static int watch(struct assay_backend *backend, struct assay_marker *marker,
                 struct assay_error *err)
{
    (void)err;
    backend->marker = marker;
    return 0;
}

static void signal_op(struct assay_backend *backend, const struct assay_op *op)
{
    struct assay_marker marker = assay_marker_of(op);
    marker.time = backend->marker->time + 1;
    *backend->marker = marker;
}

static void tick(struct assay_backend *backend)
{
    struct assay_stopwatch *stopwatch = backend->stopwatch;
    if (stopwatch->count < stopwatch->capacity)
        stopwatch->times[stopwatch->count++] = (uint64_t)(assay_now() * 1e9);
}

static void copy(struct assay_backend *backend, void *to, const void *from, size_t bytes)
{
    const size_t step = 4 << 20;
    (void)backend;
#pragma omp parallel for
    for (size_t at = 0; at < bytes; at += step)
        memcpy((char *)to + at, (const char *)from + at, assay_min(step, bytes - at));
}

static const char *library_matmul(struct assay_backend *backend, const struct assay_op *op,
                                  struct assay_error *err)
{
    const struct assay_blas *blas = assay_blas_open(((struct assay_cpu *)backend)->isa, err);
    if (!blas)
        return NULL;
    blas->set_threads(omp_get_max_threads());
    blas->sgemm(ASSAY_ROW_MAJOR, ASSAY_AS_IS, ASSAY_TRANSPOSED, (int)op->out.rows,
                (int)op->out.cols, (int)op->in.cols, op->scale, op->in.data,
                (int)(op->in.stride / 4), op->weight.data, (int)(op->weight.stride / 4), 0,
                op->out.data, (int)(op->out.stride / 4));
    return blas->name;
}

static const struct assay_kernel_entry kernels[] = {
    {.name = "decode", .kind = ASSAY_OP_DECODE, .launch = assay_rows_cpu},
    {.name = "gather", .kind = ASSAY_OP_GATHER, .launch = assay_rows_cpu},
    {.name = "norm", .kind = ASSAY_OP_NORM, .launch = assay_rows_cpu},
    {.name = "matmul", .kind = ASSAY_OP_MATMUL, .launch = assay_matmul_cpu},
    {.name = "activate", .kind = ASSAY_OP_ACTIVATE, .launch = assay_rows_cpu},
    {.name = "heads", .kind = ASSAY_OP_HEADS, .launch = assay_rows_cpu},
    {.name = "attention", .kind = ASSAY_OP_ATTENTION, .launch = assay_attention_cpu},
    {.name = "score", .kind = ASSAY_OP_SCORE, .launch = assay_rows_cpu},
    {.name = "route", .kind = ASSAY_OP_ROUTE, .launch = assay_route_cpu},
    {.name = "experts", .kind = ASSAY_OP_EXPERTS, .launch = assay_experts_cpu},
    {.name = "combine", .kind = ASSAY_OP_COMBINE, .launch = assay_rows_cpu},
    {.name = "round", .kind = ASSAY_OP_ROUND, .launch = assay_rows_cpu},
    {.name = "squares", .kind = ASSAY_OP_SQUARES, .launch = assay_squares_cpu},
    {.name = "digest", .kind = ASSAY_OP_DIGEST, .launch = assay_digest_cpu},
    {"gated", ASSAY_OP_GATED, assay_gated_cpu, .workspace = assay_gated_bytes_cpu},
    {.name = "convolve", .kind = ASSAY_OP_CONVOLVE, .launch = assay_convolve_cpu},
    {.name = "delta", .kind = ASSAY_OP_DELTA, .launch = assay_delta_cpu},
    {.name = "hadamard", .kind = ASSAY_OP_HADAMARD, .launch = assay_rows_cpu},
    {.name = "scan", .kind = ASSAY_OP_SCAN, .launch = assay_scan_cpu},
    {.name = "select", .kind = ASSAY_OP_SELECT, .launch = assay_select_cpu},
    {.name = "dots", .kind = ASSAY_OP_DOTS, .launch = assay_rows_cpu},
    {.name = "inject", .kind = ASSAY_OP_INJECT, .launch = assay_rows_cpu},
    {.name = "kvarn", .kind = ASSAY_OP_KVARN, .launch = assay_kvarn_cpu},
    {.name = "group_norm", .kind = ASSAY_OP_GROUP_NORM, .launch = assay_rows_cpu},
    {.name = "mix", .kind = ASSAY_OP_MIX, .launch = assay_rows_cpu},
};

static void close_cpu(struct assay_backend *backend)
{
    free(backend);
}

struct assay_backend *assay_cpu_open(enum assay_isa isa, enum assay_arithmetic arithmetic,
                                     struct assay_error *err)
{
    struct assay_cpu *cpu = assay_alloc(1, sizeof *cpu, err);
    if (!cpu)
        return NULL;
    cpu->isa = isa;
    cpu->loops = assay_loops_of(isa);
    cpu->like_gpu = arithmetic != ASSAY_EXACT;
    cpu->half_sums = arithmetic >= ASSAY_LIKE_LLAMA;
    cpu->half_matmul_sums = arithmetic == ASSAY_LIKE_LLAMA_CUBLAS;
    cpu->backend = (struct assay_backend){
        .name = "cpu",
        .matmul_input_type = &assay_types[ASSAY_F32],
        .best = {.wave_rows = 16384, .tile_rows = 2048},
        .vector_rows = 8,
        .alloc = alloc,
        .release = release,
        .fill = fill_bytes,
        .upload = upload,
        .download = download,
        .stream_in = stream_in,
        .mark = mark,
        .finish = finish,
        .close = close_cpu,
        .watch = watch,
        .signal = signal_op,
        .tick = tick,
        .copy = copy,
        .library_matmul = library_matmul,
    };
    cpu->backend.limits = cpu->backend.best;
    memcpy(cpu->backend.backward, assay_backward_cpu, sizeof assay_backward_cpu);
    assay_add_kernels(&cpu->backend, kernels, ASSAY_COUNT(kernels));
    snprintf(cpu->backend.device, sizeof cpu->backend.device, "CPU (%s%s)", cpu->loops->name,
             cpu->like_gpu ? ", rounding like a GPU" : "");
    return &cpu->backend;
}
