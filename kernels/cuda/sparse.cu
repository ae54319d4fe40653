/* The plain kernels of sparse attention, whose threads are in kernels/sparse.h. */
#include "kernels/cuda/caches.cuh"
#include "kernels/sparse.h"

namespace
{

constexpr int THREADS = 128;

__device__ __forceinline__ void load(float *x, const char *row, assay_type_id type, size_t group)
{
    load_any_group(*(float(*)[8])x, row, type, (unsigned)group);
}

template <assay_sparse_stage STAGE>
__global__ void __launch_bounds__(THREADS) stage_kernel(const assay_sparse_job job, size_t threads)
{
    const size_t thread = (size_t)blockIdx.x * THREADS + threadIdx.x;
    if (thread < threads)
        assay_sparse_thread(&job, STAGE, load, thread);
}

template <assay_sparse_stage STAGE>
void launch_stage(assay_backend *backend, const char *name, const assay_sparse_job &job)
{
    const size_t threads = assay_sparse_threads(&job, STAGE);
    launch(backend, name, stage_kernel<STAGE>, blocks_for(threads, THREADS), THREADS, 0, job,
           threads);
}

template <assay_sparse_stage... STAGES>
void launch_bands(assay_backend *backend, const assay_op *op)
{
    for (size_t row = 0; row < op->in.rows;) {
        const assay_sparse_job job = assay_sparse_band(op, row);
        (launch_stage<STAGES>(backend, op->kernel->name, job), ...);
        row += job.rows;
    }
}

} // namespace

/* These must come before the dense kernels of ATTENTION, which would ignore a selection. */
void assay_add_sparse_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "select", ASSAY_OP_SELECT, launch_bands<ASSAY_INDEXER_SCORES, ASSAY_TOP_K>)
        .workspace = assay_sparse_workspace;
    add_kernel(backend, "attention_sparse", ASSAY_OP_ATTENTION,
               launch_bands<ASSAY_SELECTED_SCORES, ASSAY_SELECTED_SOFTMAX, ASSAY_SELECTED_VALUES>,
               assay_has_selection)
        .workspace = assay_sparse_workspace;
}
