/* GATED on Hopper. Through cuBLAS, the two products would go to memory in fp32 and come back, which
 * is a twelfth of an evaluation's time.
 *
 * A block stays on its multiprocessor, and makes one tile of 128 rows by 128 outputs after another.
 * One thread drives the copy engine, and two warpgroups multiply 64 rows each by both matrices.
 * Blocks work in pairs on the same outputs: each fetches one of the matrices for both. A sum runs
 * through its terms in order, so a row's bits do not depend on the rows beside it.
 *
 * No tile sees a whole row, so none can choose its guard. They assume 1 and raise it if they must,
 * and a second launch, which otherwise ends at once, then makes the result again. */
#include <cuda.h>

#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/guard.h"

namespace
{

constexpr int TILE = 128, DEPTH = 64, STAGES = 4, THREADS = 3 * WARPGROUP, PAIR = 2;
/* Pairs of tiles, down, whose inputs stay in the L2 cache as the weights go by. */
[[maybe_unused]] constexpr int BAND = 8;

struct gated_job {
    CUtensorMap in, matrices[PAIR];
    rows out;
    const float *in_scale;
    float *out_scale;
    int *raised; /* whether any guard was */
    int row_count, steps;
    activation function;
    bool again;
};

struct block_memory {
    square matrices[STAGES], result;
    square::side inputs[STAGES];
};

constexpr size_t SHARED_BYTES = sizeof(block_memory) + 1024;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

__device__ __forceinline__ void sync_pair()
{
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/* Whatever lies outside the matrix arrives as zeros. */
__device__ __forceinline__ void fetch(square::side &to, const CUtensorMap &from, int row,
                                      int column, gate &full)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(to)),
                 "l"(&from), "r"(column), "r"(row), "r"(shared_address(&full))
                 : "memory");
}

__device__ __forceinline__ void fetch_for_pair(square::side &to, const CUtensorMap &from, int row,
                                               int column, gate &full)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
                 "l"(&from), "r"(column), "r"(row), "r"(shared_address(&full)), "h"((uint16_t)3)
                 : "memory");
}

/* Calls visit(first row, first output) for each of this block's tiles. */
template <typename Visit>
__device__ __forceinline__ void each_tile(const gated_job &job, Visit visit)
{
    const int down = (job.row_count + PAIR * TILE - 1) / (PAIR * TILE),
              across = (job.out.cols + TILE - 1) / TILE;
#pragma unroll 1
    for (int item = blockIdx.x / PAIR; item < down * across; item += gridDim.x / PAIR) {
        const int top = item / (BAND * across) * BAND, height = min(BAND, down - top),
                  own = item - top * across;
        visit(((top + own % height) * PAIR + blockIdx.x % PAIR) * TILE, own / height * TILE);
    }
}

/* The guards of a lane's two rows, of the input and the result. */
struct guards {
    float in[2], out[2];

    __device__ __forceinline__ guards(const gated_job &job, int first)
    {
        for (int h = 0; h < 2; h++) {
            const int r = min(first + (int)threadIdx.x % WARP / 4 + 8 * h, job.row_count - 1);
            in[h] = job.in_scale ? job.in_scale[r] : 1;
            out[h] = job.again ? job.out_scale[r] : 1;
        }
    }
};

/* `own` is the warp's first row in the tile. */
__device__ __forceinline__ void deliver(const gated_job &job, square &result,
                                        const float (&sums)[32][4], const guards &scales, int row,
                                        int output, int own)
{
    const int lane = threadIdx.x % WARP;
#pragma unroll
    for (int h = 0; h < 2; h++) {
        const int r = own + lane / 4 + 8 * h;
        const float scale = scales.in[h], factor = job.again ? scale / scales.out[h] : scale;
        float peak = 0;
#pragma unroll
        for (int n = 0; n < 16; n++) {
            float y[2];
            for (int j = 0; j < 2; j++) {
                y[j] =
                    job.function(sums[n][2 * h + j] * scale) * (sums[16 + n][2 * h + j] * factor);
                peak = fmaxf(peak, fabsf(y[j]));
            }
            ((uint32_t *)result.group(r, n))[lane % 4] = pack_pair(y[0], y[1]);
        }
        if (const float guard = assay_guard_scale(peak); guard > 1 && job.raised && !job.again) {
            atomicMax((int *)job.out_scale + row + r, __float_as_int(guard));
            atomicOr(job.raised, 1);
        }
    }
    result.send(own, [&](int r, int g) {
        return row + r < job.row_count && output + 8 * g < job.out.cols
                   ? job.out.row<uint4>(row + r) + output / 8 + g
                   : nullptr;
    });
}

#endif

__global__ void
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__cluster_dims__(PAIR)
#endif
    __launch_bounds__(THREADS, 1) gated_kernel(const __grid_constant__ gated_job job)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    if (job.again && !*job.raised)
        return;
    extern __shared__ block_memory shared[];
    gate *full = (gate *)(shared + 1), *empty = full + STAGES;
    for (int s = 0; threadIdx.x == 0 && s < STAGES; s++) {
        full[s].prepare(1);
        empty[s].prepare(PAIR * 2 * WARPGROUP / WARP);
    }
    expose_shared();
    sync_pair();

    unsigned turn = 0;
    if (threadIdx.x < WARPGROUP) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x == 0)
            each_tile(job, [&](int row, int output) {
#pragma unroll 1
                for (int step = 0; step < job.steps; step++, turn++) {
                    const int s = turn % STAGES, rank = blockIdx.x % PAIR;
                    if (turn >= STAGES)
                        empty[s].await(turn / STAGES - 1);
                    full[s].arrive_expecting(3 * sizeof(square::side));
                    fetch(shared->inputs[s], job.in, row, step * DEPTH, full[s]);
                    fetch_for_pair(shared->matrices[s].sides[rank], job.matrices[rank], output,
                                   step * DEPTH, full[s]);
                }
            });
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        const int own = __shfl_sync(ALL_LANES, (threadIdx.x - WARPGROUP) / WARP * 16, 0);
        const auto give_up_last = [&] {
            if (threadIdx.x % WARP < PAIR)
                empty[(turn - 1) % STAGES].arrive_in(threadIdx.x % WARP);
        };
        each_tile(job, [&](int row, int output) {
            const guards scales(job, row + own);
            float sums[32][4];
            forget(sums);
#pragma unroll 1
            for (int step = 0; step < job.steps; step++, turn++) {
                const int s = turn % STAGES;
                full[s].await(turn / STAGES);
                begin_products();
#pragma unroll
                for (int k = 0; k < DEPTH; k += 16)
                    multiply_by_rows(sums, &shared->inputs[s][own / 64 * 64][k / 8],
                                     shared->matrices[s].part(0, k), step + k > 0);
                await_products<1>();
                if (step > 0)
                    give_up_last();
            }
            await_products();
            pin(sums);
            give_up_last();
            deliver(job, shared->result, sums, scales, row, output, own);
        });
    }
    sync_pair(); /* the other may still arrive at this one's gates */
#else
    __trap();
#endif
}

__global__ void assume_kernel(float *out_scale, int row_count, int *raised)
{
    const int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r < row_count)
        out_scale[r] = 1;
    if (r == 0)
        *raised = 0;
}

/* For the copy engine, which fetches one side of a square at a time. */
CUtensorMap map_of(assay_cuda *cuda, const assay_view &view)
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
        assay_cuda_fail(cuda, "a gated product", "the copy engine does not take its matrices");
    return map;
}

void launch_gated(assay_backend *backend, const assay_op *op)
{
    assay_cuda *cuda = (assay_cuda *)backend;
    gated_job job = {map_of(cuda, op->in),
                     {map_of(cuda, op->weight), map_of(cuda, op->other)},
                     op->out,
                     op->in.row_scale,
                     op->out.row_scale,
                     op->out.row_scale ? (int *)op->workspace : nullptr,
                     (int)op->out.rows,
                     (int)blocks_for(op->in.cols, DEPTH),
                     op,
                     false};
    const unsigned blocks =
        PAIR * min(blocks_for(op->out.rows, PAIR * TILE) * blocks_for(op->out.cols, TILE),
                   cuda->multiprocessors / PAIR);
    if (job.raised)
        launch(backend, "assume", assume_kernel, blocks_for(op->out.rows, THREADS), THREADS, 0,
               job.out_scale, job.row_count, job.raised);
    ASSAY_PLANT(job.raised =
                    assay_fault_in(op).kind == ASSAY_FAULT_OVERFLOW ? nullptr : job.raised;)
    launch(backend, "gated", gated_kernel, blocks, THREADS, SHARED_BYTES, job);
    job.again = true;
    if (job.raised)
        launch(backend, "gated", gated_kernel, blocks, THREADS, SHARED_BYTES, job);
}

bool fits(const assay_op *op)
{
    return !op->weight.stored && op->out.cols % 8 == 0;
}

} // namespace

void assay_add_gated_hopper_cuda(assay_backend *backend, const assay_type *types)
{
    if (is_hopper(backend))
        add_kernel(backend, "gated_hopper", ASSAY_OP_GATED, launch_gated, fits, ASSAY_FUSION,
                   &types[ASSAY_F16])
            .workspace = [](const assay_op *) { return sizeof(int); };
}
