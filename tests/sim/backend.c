/* The simulated GPU's memory and graphs, and its place in the program. */
#include "kernels/cpu/cpu.h"
#include "kernels/device.h"
#include "quantize/cuda_encoders.h"
#include "quantize/encode/encoders.h"
#include "tests/sim/sim.h"

static void land(struct sim *sim)
{
    if (sim->late.size)
        memcpy(sim->late_target, sim->late.data, sim->late.size);
    sim->late.size = 0;
}

static int finish(struct assay_backend *backend, struct assay_error *err)
{
    land((struct sim *)backend);
    return assay_backend_status(backend, err);
}

static int download(struct assay_backend *backend, void *host, const void *from, size_t bytes,
                    struct assay_error *err)
{
    int status = finish(backend, err);
    memcpy(host, from, bytes);
    return status;
}

static void mark(struct assay_backend *backend)
{
    land((struct sim *)backend);
}

/* With the fault, the last half of a stage's last matrix arrives after the kernels that read it. */
static int stream_in(struct assay_backend *backend, void *to, size_t rows, size_t row_bytes,
                     assay_filler *fill, void *context, struct assay_error *err)
{
    struct sim *sim = (struct sim *)backend;
    size_t late = assay_fault_in(NULL).kind == ASSAY_FAULT_STREAM_RACE ? rows / 2 : 0;
    land(sim);
    if (fill(context, to, 0, rows - late, err) != 0 ||
        assay_buffer_resize(&sim->late, late * row_bytes, err) != 0)
        return -1;
    sim->late_target = (char *)to + (rows - late) * row_bytes;
    memset(sim->late_target, 0, sim->late.size);
    return late ? fill(context, sim->late.data, rows - late, late, err) : 0;
}

static void *capture(struct assay_backend *backend, const struct assay_op *ops, size_t count)
{
    struct assay_op *graph = assay_alloc(count + 1, sizeof *graph, &backend->failure);
    backend->failed |= !graph;
    return graph ? memcpy(graph, ops, count * sizeof *ops) : NULL;
}

static void replay(struct assay_backend *backend, void *graph)
{
    for (const struct assay_op *op = graph; op->kernel; op++)
        assay_launch(backend, op);
}

static void launch_graph(struct assay_backend *backend, const struct assay_op *ops, size_t count)
{
    assay_graphs_launch(&((struct sim *)backend)->graphs, backend, ops, count);
}

static void close_sim(struct assay_backend *backend)
{
    struct sim *sim = (struct sim *)backend;
    assay_graphs_free(&sim->graphs);
    assay_buffer_free(&sim->late);
    assay_backend_close(sim->cpu);
    free(sim);
}

struct assay_backend *sim_open(struct assay_error *err)
{
    if (assay_fault_choose(err) != 0)
        return NULL;
    struct assay_backend *cpu = assay_cpu_open(assay_best_isa(), ASSAY_EXACT, err);
    if (!cpu)
        return NULL;
    struct sim *sim = assay_alloc(1, sizeof *sim, err);
    if (!sim) {
        assay_backend_close(cpu);
        return NULL;
    }
    sim->cpu = cpu;
    sim->graphs = (struct assay_graphs){.capture = capture, .replay = replay, .destroy = free};
    sim->backend = (struct assay_backend){
        .name = "sim",
        .device = "a simulated GPU",
        .matmul_input_type = &assay_types[ASSAY_F16],
        .matrix_type = &assay_types[ASSAY_F16],
        .best = {.wave_rows = 2048, .tile_rows = 256},
        .memory_limit = (size_t)16 << 30,
        .vector_rows = SIM_VECTOR_ROWS,
        .key_edges = {SIM_TILE_KEYS, SIM_SPLIT_KEYS},
        .alloc = cpu->alloc,
        .release = cpu->release,
        .fill = cpu->fill,
        .upload = cpu->upload,
        .download = download,
        .stream_in = stream_in,
        .mark = mark,
        .finish = finish,
        .close = close_sim,
        .launch_graph = launch_graph,
        .watch = cpu->watch,
        .signal = cpu->signal,
        .tick = cpu->tick,
        .copy = cpu->copy,
    };
    sim->backend.limits = sim->backend.best;
    sim_add_kernels(&sim->backend);
    sim_add_sparse(&sim->backend);
    sim_add_attention(&sim->backend);
    return &sim->backend;
}

static void enter(struct assay_backend *backend)
{
    (void)backend;
}

/* The host's own are used. */
static void load_neighbours(struct assay_backend *backend, int lattice, const void *neighbours)
{
    (void)backend;
    (void)lattice;
    (void)neighbours;
}

static void encode(struct assay_backend *backend, const struct assay_encoding *job)
{
    backend->finish(backend, &backend->failure);
    for (size_t r = 0; r < job->in.rows; r++) {
        const float *x = assay_view_row(&job->in, r);
        for (size_t j = 0; j < job->in.cols; j++)
            *job->unusable |= !isfinite(x[j]);
        assay_encode(assay_view_row(&job->out, r), job->out.type, x, job->importance, job->quick,
                     job->in.cols, assay_best_isa());
    }
}

static void scale_blocks(struct assay_backend *backend, const struct assay_block_scaling *job)
{
    (void)backend;
    for (size_t i = 0; i < job->count; i++)
        assay_scale_block(job, i);
}

/* The linker's --wrap gives these their names. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
struct assay_backend *__real_assay_device_open(const char *spec, struct assay_error *err);
struct assay_backend *__wrap_assay_device_open(const char *spec, struct assay_error *err);

struct assay_backend *__wrap_assay_device_open(const char *spec, struct assay_error *err)
{
    return strcmp(spec, "auto") == 0 || strcmp(spec, "sim") == 0 || strncmp(spec, "cuda", 4) == 0
               ? sim_open(err)
               : __real_assay_device_open(spec, err);
}

const void *__wrap_assay_module_symbol(const char *name, struct assay_error *err);

const void *__wrap_assay_module_symbol(const char *name, struct assay_error *err)
{
    static const struct assay_cuda_encoders encoders = {enter, load_neighbours, encode,
                                                        scale_blocks, &assay_host_algebra};
    if (strcmp(name, ASSAY_ENCODERS_SYMBOL) == 0)
        return &encoders;
    assay_fail_machine(err, "the simulated GPU has no %s", name);
    return NULL;
}
/* NOLINTEND(bugprone-reserved-identifier) */
