/* GATED on Hopper. Through cuBLAS, the two matmuls would go to memory in fp32 and come back, which
 * is a twelfth of an evaluation's time.
 *
 * A block stays on its multiprocessor, and makes one tile of 128 rows by 128 outputs after another.
 * One thread drives the copy engine, and two warpgroups multiply 64 rows each by both matrices.
 * Blocks work in pairs on the same outputs: each fetches one of the matrices for both. A sum runs
 * through its terms in order, so a row's bits do not depend on the rows beside it. */
#include "kernels/cuda/hopper_matmul.cuh"

namespace
{

constexpr int PAIR = 2;
/* Pairs of tiles, down, whose inputs stay in the L2 cache as the weights go by. */
[[maybe_unused]] constexpr int BAND = 8;

struct gated_job {
    CUtensorMap in, matrices[PAIR];
    gating result;
    int row_count, steps;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

__device__ __forceinline__ void sync_pair()
{
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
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
              across = (job.result.out.cols + TILE - 1) / TILE;
#pragma unroll 1
    for (int item = blockIdx.x / PAIR; item < down * across; item += gridDim.x / PAIR) {
        const int top = item / (BAND * across) * BAND, height = min(BAND, down - top),
                  own = item - top * across;
        visit(((top + own % height) * PAIR + blockIdx.x % PAIR) * TILE, own / height * TILE);
    }
}

#endif

__global__ void
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__cluster_dims__(PAIR)
#endif
    __launch_bounds__(THREADS, 1) gated_kernel(const __grid_constant__ gated_job job)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    if (job.result.is_needless())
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
            const auto row_at = [&](int r) { return row + r < job.row_count ? row + r : -1; };
            const guards scales(job.result, own, row_at, 1);
            float sums[32][4];
            forget(sums);
#pragma unroll 1
            for (int step = 0; step < job.steps; step++, turn++) {
                const int s = turn % STAGES;
                full[s].await(turn / STAGES);
                begin_matmuls();
#pragma unroll
                for (int k = 0; k < DEPTH; k += 16)
                    multiply_by_rows(sums, &shared->inputs[s][own / 64 * 64][k / 8],
                                     shared->matrices[s].part(0, k), step + k > 0);
                await_matmuls<1>();
                if (step > 0)
                    give_up_last();
            }
            await_matmuls();
            pin(sums);
            give_up_last();
            job.result.deliver(shared->result, sums, scales, own, output, row_at);
        });
    }
    sync_pair(); /* the other may still arrive at this one's gates */
#else
    __trap();
#endif
}

void launch_gated(assay_backend *backend, const assay_op *op)
{
    assay_cuda *cuda = (assay_cuda *)backend;
    const gated_job job = {map_of(cuda, op->in),
                           {map_of(cuda, op->weight), map_of(cuda, op->up)},
                           op,
                           (int)op->out.rows,
                           (int)blocks_for(op->in.cols, DEPTH)};
    launch_gating(backend, op, gated_kernel,
                  PAIR * min(blocks_for(op->out.rows, PAIR * TILE) * blocks_for(op->out.cols, TILE),
                             cuda->multiprocessors / PAIR),
                  dynamic_shared::hopper<SHARED_BYTES>(), job);
}

bool fits(const assay_op *op)
{
    return !op->weight.stored && op->out.cols % 8 == 0 && !op->routing.experts;
}

} // namespace

void assay_add_gated_hopper_cuda(assay_backend *backend, const assay_type *types)
{
    if (is_hopper(backend))
        add_kernel(backend, "gated_hopper", ASSAY_OP_GATED, launch_gated, fits, ASSAY_FUSION,
                   &types[ASSAY_F16])
            .workspace = gating::workspace_bytes;
}
