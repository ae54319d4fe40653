/* The CUDA back end's memory and lifetime, and the table that the module exports for it. */
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "kernels/cuda/internal.h"
#include "kernels/module.h"

enum {
    DRIVER_BYTES = 512 << 20, /* left free for kernels as they load, graphs, and rounding */
};

void assay_cuda_fail(struct assay_cuda *cuda, const char *doing, const char *reason)
{
    struct assay_backend *backend = &cuda->backend;
    if (backend->failed)
        return;
    backend->failed = true;
    /* An error in a kernel sticks, so it is still there after it has been cleared. */
    cudaGetLastError();
    cudaError_t status = cudaStreamQuery(cuda->copy_stream);
    backend->crashed = status != cudaSuccess && status != cudaErrorNotReady;
    if (backend->crashed)
        assay_fail_machine(&backend->failure, "a kernel crashed on %s: %s", backend->name,
                           cudaGetErrorString(status));
    else
        assay_fail_machine(&backend->failure, "%s failed in %s: %s", backend->name, doing, reason);
}

bool assay_cuda_ok(struct assay_cuda *cuda, cudaError_t status, const char *doing)
{
    if (status != cudaSuccess)
        assay_cuda_fail(cuda, doing, cudaGetErrorString(status));
    return !cuda->backend.failed;
}

static void *alloc(struct assay_backend *backend, size_t bytes, struct assay_error *err)
{
    void *memory = NULL;
    cudaError_t status = cudaMalloc(&memory, assay_max(bytes, 1));
    if (status == cudaSuccess)
        return memory;
    if (status != cudaErrorMemoryAllocation)
        assay_cuda_ok((struct assay_cuda *)backend, status, "an allocation");
    cudaGetLastError(); /* clears it, so that the next launch is not blamed */
    assay_fail_machine(err, "%s cannot spare %zu MiB: %s", backend->name, bytes >> 20,
                       cudaGetErrorString(status));
    return NULL;
}

static void release(struct assay_backend *backend, void *memory)
{
    (void)backend;
    cudaFree(memory);
}

static int finish(struct assay_backend *backend, struct assay_error *err)
{
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    assay_cuda_ok(cuda, cudaStreamSynchronize(cuda->copy_stream), "an upload");
    if (assay_cuda_ok(cuda, cudaStreamSynchronize(cuda->stream), "a kernel") && *cuda->overflowed) {
        assay_fail_machine(err,
                           "%s holds a weight beyond fp16's range, which the GPU's matmuls need; "
                           "use --off tensor-cores or --device cpu",
                           *cuda->overflowed);
        *cuda->overflowed = NULL;
        return -1;
    }
    return assay_backend_status(&cuda->backend, err);
}

static void replay_graph(struct assay_backend *backend, void *graph)
{
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    assay_cuda_ok(cuda, cudaGraphLaunch(graph, cuda->stream), "a graph");
}

static void destroy_graph(void *graph)
{
    cudaGraphExecDestroy(graph);
}

static void launch_graph(struct assay_backend *backend, const struct assay_op *ops, size_t count)
{
    assay_graphs_launch(&((struct assay_cuda *)backend)->graphs, backend, ops, count);
}

static int watch(struct assay_backend *backend, struct assay_marker *marker,
                 struct assay_error *err)
{
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    const char *doing = "the mapping of the watchdog's page";
    if (assay_cuda_ok(cuda, cudaHostRegister(marker, sizeof *marker, cudaHostRegisterMapped),
                      doing)) {
        backend->marker = marker;
        assay_cuda_ok(cuda, cudaHostGetDevicePointer((void **)&cuda->marker, marker, 0), doing);
    }
    return assay_backend_status(backend, err);
}

static void close_cuda(struct assay_backend *backend)
{
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    cudaDeviceSynchronize();
    assay_graphs_free(&cuda->graphs);
    if (backend->marker)
        cudaHostUnregister(backend->marker);
    assay_cublas_close(cuda->cublas);
    if (cuda->solvers)
        cuda->close_solvers(cuda->solvers);
    for (size_t slot = 0; slot < ASSAY_STAGING_SLOTS; slot++) {
        cudaFreeHost(cuda->staging[slot].host);
        if (cuda->staging[slot].copied)
            cudaEventDestroy(cuda->staging[slot].copied);
    }
    cudaFreeHost((void *)cuda->overflowed);
    if (cuda->marked)
        cudaEventDestroy(cuda->marked);
    if (cuda->copy_stream)
        cudaStreamDestroy(cuda->copy_stream);
    if (cuda->stream)
        cudaStreamDestroy(cuda->stream);
    free(cuda);
}

/* A build for older cards alone keeps to their limit, so that a newer card can test it. */
static size_t shared_bytes_for(int generation, const struct cudaDeviceProp *card)
{
    if (generation == card->major)
        return card->sharedMemPerBlockOptin;
    return assay_min(card->sharedMemPerBlockOptin,
                     generation < 8 ? ASSAY_TURING_SHARED_BYTES : ASSAY_AMPERE_SHARED_BYTES);
}

static int select_card(struct assay_backend *backend, int index, struct assay_error *err)
{
    int count = 0, driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0) /* which the runtime would call "insufficient" */
        return assay_fail_machine(err, ASSAY_NO_GPU ": this machine has no NVIDIA driver");
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorNoDevice || status == cudaErrorStubLibrary)
        return assay_fail_machine(err, ASSAY_NO_GPU ": %s", cudaGetErrorString(status));
    if (status == cudaErrorInsufficientDriver)
        return assay_fail_machine(
            err, "the NVIDIA driver is too old: it serves CUDA %d.%d, and this build needs %d",
            driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (status != cudaSuccess)
        return assay_fail_machine(err, "the NVIDIA driver does not start: %s",
                                  cudaGetErrorString(status));
    if (index >= count)
        return assay_fail_machine(err, "there is no cuda:%d: this machine has %d GPU(s)", index,
                                  count);

    struct cudaDeviceProp card;
    status = cudaGetDeviceProperties(&card, index);
    if (status == cudaSuccess)
        status = cudaSetDevice(index);
    if (status != cudaSuccess)
        return assay_fail_machine(err, "cuda:%d does not start: %s", index,
                                  cudaGetErrorString(status));
    if (assay_probe_kernels_cuda() != cudaSuccess)
        return assay_fail_machine(
            err, "this build has no kernels for %s (sm_%d%d); see configure's --with-cuda-arch",
            card.name, card.major, card.minor);
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    int mode = cudaComputeModeDefault;
    cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, index);
    backend->exclusive = mode != cudaComputeModeDefault;
    backend->integrated = card.integrated != 0;
    cuda->index = index;
    cuda->generation = assay_code_generation_cuda(card.major);
    cuda->shared_bytes = shared_bytes_for(cuda->generation, &card);
    backend->lacks_bf16 = cuda->generation < 8;
    cuda->multiprocessors = card.multiProcessorCount;
    snprintf(backend->name, sizeof backend->name, "cuda:%d", index);
    snprintf(backend->device, sizeof backend->device, "%.127s", card.name);
    snprintf(backend->driver, sizeof backend->driver, "CUDA %d.%d", driver / 1000,
             driver % 1000 / 10);
    return 0;
}

static int create_queues(struct assay_cuda *cuda, struct assay_error *err)
{
    const char *doing = "start-up";
    assay_cuda_ok(cuda, cudaStreamCreateWithFlags(&cuda->stream, cudaStreamNonBlocking), doing);
    assay_cuda_ok(cuda, cudaStreamCreateWithFlags(&cuda->copy_stream, cudaStreamNonBlocking),
                  doing);
    assay_cuda_ok(cuda, cudaEventCreateWithFlags(&cuda->marked, cudaEventDisableTiming), doing);
    for (size_t slot = 0; slot < ASSAY_STAGING_SLOTS; slot++) {
        assay_cuda_ok(cuda, cudaMallocHost(&cuda->staging[slot].host, ASSAY_STAGING_BYTES), doing);
        assay_cuda_ok(cuda,
                      cudaEventCreateWithFlags(&cuda->staging[slot].copied, cudaEventDisableTiming),
                      doing);
    }
    if (assay_cuda_ok(
            cuda, cudaHostAlloc((void **)&cuda->overflowed, sizeof(char *), cudaHostAllocMapped),
            doing))
        *cuda->overflowed = NULL;
    size_t unused = 0, total = 0;
    assay_cuda_ok(cuda, cudaMemGetInfo(&unused, &total), doing);
    cuda->backend.memory_limit = unused - assay_min(unused / 2, DRIVER_BYTES);
    cuda->backend.memory_used = ASSAY_CUBLAS_BYTES;
    return assay_backend_status(&cuda->backend, err);
}

/* A fast kernel comes before those that it stands in for. */
/* clang-format off */
static assay_cuda_kernels *const kernel_files[] = {
    assay_add_decode_cuda, assay_add_matmul_inputs_cuda, assay_add_hadamard_cuda,
    assay_add_matvec_codes_cuda, assay_add_matvec_cuda, assay_add_matmul_narrow_cuda,
    assay_add_matmul_cuda,     assay_add_gated_hopper_cuda, assay_add_heads_cuda,
    assay_add_select_cuda, assay_add_split_kv_cuda, assay_add_flash_masked_cuda,
    assay_add_flash_sparse_cuda, assay_add_sparse_cuda, assay_add_flash_hopper_cuda, assay_add_flash_cuda,
    assay_add_flash_bf16_cuda,
    assay_add_experts_hopper_cuda, assay_add_experts_cuda, assay_add_plain_cuda,
    assay_add_routing_cuda, assay_add_score_cuda, assay_add_squares_cuda, assay_add_digest_cuda,
    assay_add_cache_rounding_cuda, assay_add_round_cuda,
    assay_add_convolve_cuda, assay_add_delta_chunked_cuda, assay_add_delta_cuda,
    assay_add_scan_chunked_cuda, assay_add_recurrent_cuda, assay_add_streams_cuda,

    assay_add_rows_backward_cuda, assay_add_norm_backward_cuda, assay_add_score_backward_cuda,
    assay_add_matmul_backward_cuda, assay_add_experts_backward_cuda,
    assay_add_attention_backward_cuda, assay_add_convolve_backward_cuda,
    assay_add_recurrent_backward_cuda,
};
/* clang-format on */

static struct assay_backend *open_cuda(int index, const struct assay_type *types,
                                       struct assay_error *err)
{
    ASSAY_PLANT(if (assay_fault_choose(err) != 0) return NULL;)
    struct assay_cuda *cuda = assay_alloc(1, sizeof *cuda, err);
    if (!cuda)
        return NULL;
    cuda->backend = (struct assay_backend){
        .matmul_input_type = &types[ASSAY_F16],
        .matrix_type = &types[ASSAY_F16],
        .best = {.wave_rows = 131072, .tile_rows = ASSAY_CUDA_TILE_ROWS},
        .vector_rows = ASSAY_VECTOR_ROWS,
        .key_edges = {ASSAY_FLASH_KEYS, ASSAY_HOPPER_KEYS, ASSAY_SPLIT_KEYS},
        .alloc = alloc,
        .release = release,
        .finish = finish,
        .close = close_cuda,
        .launch_graph = launch_graph,
        .watch = watch,
        .signal = assay_signal_cuda,
        .tick = assay_tick_cuda,
        .library_matmul = assay_library_matmul_cuda,
    };
    assay_add_copies_cuda(&cuda->backend);
    cuda->backend.limits = cuda->backend.best;
    cuda->graphs = (struct assay_graphs){
        .capture = assay_capture_graph_cuda, .replay = replay_graph, .destroy = destroy_graph};
    if (select_card(&cuda->backend, index, err) != 0) {
        free(cuda);
        return NULL;
    }
    for (size_t i = 0; i < ASSAY_COUNT(kernel_files); i++)
        kernel_files[i](&cuda->backend, types);
    if (create_queues(cuda, err) != 0) {
        close_cuda(&cuda->backend);
        return NULL;
    }
    return &cuda->backend;
}

__attribute__((visibility("default"))) const struct assay_module assay_cuda_module_16 = {
    .open = open_cuda,
};
