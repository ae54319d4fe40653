/* What Hopper's kernels for GATED and EXPERTS share: tiles of 128 rows by two matrices of 128
 * outputs, the copy engine that fetches those, and the way from their sums to a gated result. */
#ifndef ASSAY_KERNELS_CUDA_HOPPER_MATMUL_CUH
#define ASSAY_KERNELS_CUDA_HOPPER_MATMUL_CUH

#include <cuda.h>

#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/guard.h"

constexpr int TILE = 128, DEPTH = 64, STAGES = 4, THREADS = 3 * WARPGROUP;

struct block_memory {
    square matrices[STAGES], result;
    square::side inputs[STAGES];
};

constexpr size_t SHARED_BYTES = sizeof(block_memory) + 1024;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/* Whatever lies outside the matrix arrives as zeros. */
__device__ __forceinline__ void fetch(square::side &to, const CUtensorMap &from, int row,
                                      int column, gate &full)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(to)),
                 "l"(&from), "r"(column), "r"(row), "r"(shared_address(&full))
                 : "memory");
}
#endif

/* For the copy engine, which fetches one side of a square at a time. */
static inline CUtensorMap map_of(assay_cuda *cuda, const assay_view &view)
{
    static decltype(cuTensorMapEncodeTiled) *const encode = [] {
        void *found = nullptr;
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000,
                                         cudaEnableDefault);
        return (decltype(cuTensorMapEncodeTiled) *)found;
    }();
    const cuuint64_t sizes[] = {view.cols, view.rows}, stride = view.stride;
    const cuuint32_t box[] = {DEPTH, TILE}, steps[] = {1, 1};
    CUtensorMap map = {};
    if (!encode || encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, view.data, sizes, &stride, box,
                          steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                          CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS)
        assay_cuda_fail(cuda, "a matmul", "the copy engine does not take its matrices");
    return map;
}

/* The guards of a lane's two rows, of the input and the result. `own` is the warp's first row in
 * the tile, and row_at(r) is the row of the result that the tile's row r is, or -1. */
struct guards {
    float in[2], out[2];

    template <typename Result, typename RowAt>
    __device__ __forceinline__ guards(const Result &result, int own, RowAt row_at,
                                      int rows_per_input)
    {
        for (int h = 0; h < 2; h++) {
            const int r = row_at(own + threadIdx.x % WARP / 4 + 8 * h);
            in[h] = result.in_scale && r >= 0 ? result.in_scale[r / rows_per_input] : 1;
            out[h] = result.again && r >= 0 ? result.out_scale[r] : 1;
        }
    }
};

/* No tile sees a whole row, so none can choose its guard. They assume 1 and raise it if they must,
 * and a second launch, which otherwise ends at once, then makes the result again. */
struct gating {
    rows out;
    const float *in_scale;
    float *out_scale;
    int *raised; /* whether any guard was */
    activation function;
    bool again = false;

    gating(const assay_op *op)
        : out(op->out), in_scale(op->in.row_scale), out_scale(op->out.row_scale),
          raised(out_scale ? (int *)op->workspace : nullptr), function(op)
    {
    }

    static size_t workspace_bytes(const assay_op *)
    {
        return sizeof(int);
    }

    __device__ __forceinline__ bool is_needless() const
    {
        return again && !*raised;
    }

    template <typename RowAt>
    __device__ __forceinline__ void deliver(square &spare, const float (&sums)[32][4],
                                            const guards &scales, int own, int output,
                                            RowAt row_at) const
    {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const int r = own + lane / 4 + 8 * h;
            const float scale = scales.in[h], factor = again ? scale / scales.out[h] : scale;
            float peak = 0;
#pragma unroll
            for (int n = 0; n < 16; n++) {
                float y[2];
                for (int j = 0; j < 2; j++)
                    y[j] =
                        function(sums[n][2 * h + j] * scale) * (sums[16 + n][2 * h + j] * factor);
                if (output + 8 * n < out.cols)
                    peak = fmaxf(peak, fmaxf(fabsf(y[0]), fabsf(y[1])));
                ((uint32_t *)spare.group(r, n))[lane % 4] = pack_pair(y[0], y[1]);
            }
            if (const float guard = assay_guard_scale(peak); guard > 1 && raised && !again) {
                atomicMax((int *)out_scale + row_at(r), __float_as_int(guard));
                atomicOr(raised, 1);
            }
        }
        spare.send(own, [&](int r, int g) {
            const int row = row_at(r);
            return row >= 0 && output + 8 * g < out.cols ? out.row<uint4>(row) + output / 8 + g
                                                         : nullptr;
        });
    }
};

static __global__ void assume_kernel(float *out_scale, int row_count, int *raised)
{
    const int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r < row_count)
        out_scale[r] = 1;
    if (r == 0)
        *raised = 0;
}

/* The job's `result` is a gating. */
template <typename Job>
void launch_gating(assay_backend *backend, const assay_op *op, void (*kernel)(Job), unsigned blocks,
                   dynamic_shared shared, Job job)
{
    gating &result = job.result;
    if (result.raised)
        launch(backend, "assume", assume_kernel, blocks_for(op->out.rows, THREADS), THREADS, 0,
               result.out_scale, (int)op->out.rows, result.raised);
    ASSAY_PLANT(result.raised =
                    assay_fault_in(op).kind == ASSAY_FAULT_OVERFLOW ? nullptr : result.raised;)
    launch(backend, op->kernel->name, kernel, blocks, THREADS, shared, job);
    result.again = true;
    if (result.raised)
        launch(backend, op->kernel->name, kernel, blocks, THREADS, shared, job);
}

#endif
