/* EXPERTS, and GATED with experts, on Hopper.
 *
 * A block stays on its multiprocessor, and makes one tile after another: 128 picks of one expert,
 * by 256 outputs or by 128 of both matrices. An expert's tiles are made at about the same time, so
 * its weights leave memory once. One warpgroup gathers the picks' rows and drives the copy engine,
 * and two multiply 64 rows each. A sum runs through its terms in order, so a pick's bits do not
 * depend on the picks beside it. */
#include "kernels/cuda/hopper_matmul.cuh"
#include "kernels/cuda/picks.cuh"

namespace
{

constexpr size_t ALL_BYTES =
    sizeof(block_memory) + 2 * STAGES * sizeof(uint64_t) + (ASSAY_MAX_EXPERTS + 1) * sizeof(int);

struct hopper_job {
    CUtensorMap matrices[2];
    gating result; /* for EXPERTS, just its `out` and the input's guard */
    experts_job picks;
    int pitch, second; /* rows of weights from an expert to the next, and to a tile's second half */
    int outputs, steps; /* of a tile */
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* Calls visit(picks, first output) for each of this block's tiles. */
template <typename Visit>
__device__ __forceinline__ void each_tile(const hopper_job &job, const int *starts, Visit visit)
{
    const int across = (job.result.out.cols + job.outputs - 1) / job.outputs;
    int item = blockIdx.x;
#pragma unroll 1
    for (int expert = 0; expert < (int)job.picks.routing.experts; expert++) {
        const int start = starts[expert], count = starts[expert + 1] - start,
                  down = (count + TILE - 1) / TILE;
#pragma unroll 1
        for (; item < down * across; item += gridDim.x) {
            const int first = item / across * TILE;
            visit(pick_tile{expert, job.picks.routing.order + start + first,
                            min(TILE, count - first)},
                  item % across * job.outputs);
        }
        item -= down * across;
    }
}

struct stages {
    block_memory &memory;
    gate *full, *empty;
    unsigned turn = 0;

    /* A thread copies the same 16 bytes of every step, in 8 rows. */
    __device__ __forceinline__ void fill(const hopper_job &job, const pick_tile &tile, int output)
    {
        const rows &in = job.picks.in;
        const int g = threadIdx.x % 8, top = threadIdx.x / 8,
                  row = job.picks.expert_of(tile) * job.pitch + output;
        const uint4 *sources[8];
#pragma unroll
        for (int n = 0; n < 8; n++)
            sources[n] = in.row<uint4>(tile.picks[min(top + 16 * n, tile.count - 1)] /
                                       job.picks.picks_per_row);
#pragma unroll 1
        for (int step = 0; step < job.steps; step++, turn++) {
            const int s = turn % STAGES, group = step * (DEPTH / 8) + g;
            const bool inside = 8 * group < in.cols;
            if (turn >= STAGES)
                empty[s].await(turn / STAGES - 1);
            if (threadIdx.x == 0) {
                full[s].arrive_expecting(sizeof(square));
                for (int side = 0; side < 2; side++)
                    fetch(memory.matrices[s].sides[side], job.matrices[side],
                          row + side * job.second, step * DEPTH, full[s]);
            }
#pragma unroll
            for (int n = 0; n < 8; n++)
                copy_async(&memory.inputs[s][top + 16 * n][g ^ top % 8],
                           sources[n] + (inside ? group : 0), inside && top + 16 * n < tile.count);
            full[s].arrive_after_copies();
        }
    }

    __device__ __forceinline__ void give_up_last()
    {
        __syncwarp();
        if (threadIdx.x % WARP == 0)
            empty[(turn - 1) % STAGES].arrive();
    }

    /* For a warpgroup whose rows hold no pick. */
    __device__ __forceinline__ void pass_over(int steps)
    {
#pragma unroll 1
        for (int step = 0; step < steps; step++) {
            full[turn % STAGES].await(turn / STAGES);
            turn++;
            give_up_last();
        }
    }

    __device__ __forceinline__ void multiply(float (&sums)[32][4], int first_row, int steps)
    {
        forget(sums);
#pragma unroll 1
        for (int step = 0; step < steps; step++, turn++) {
            const int s = turn % STAGES;
            full[s].await(turn / STAGES);
            expose_shared();
            begin_matmuls();
#pragma unroll
            for (int k = 0; k < DEPTH; k += 16)
                multiply_by_rows(sums, &memory.inputs[s][first_row][k / 8],
                                 memory.matrices[s].part(0, k), step + k > 0);
            await_matmuls<1>();
            if (step > 0)
                give_up_last();
        }
        await_matmuls();
        pin(sums);
        give_up_last();
    }
};

/* Neighbouring lanes trade halves, so that each stores 16 bytes at once. */
template <typename RowAt>
__device__ __forceinline__ void scatter(const rows &out, const float (&sums)[32][4],
                                        const guards &scales, int own, int output, RowAt row_at)
{
    const int lane = threadIdx.x % WARP, odd = lane % 2;
#pragma unroll
    for (int h = 0; h < 2; h++) {
        const int row = row_at(own + lane / 4 + 8 * h), first = output + 8 * odd + lane % 4 / 2 * 4;
        float *y = out.row<float>(max(row, 0)) + first;
#pragma unroll
        for (int n = 0; n < 32; n += 2) {
            float kept[2], got[2];
            for (int j = 0; j < 2; j++) {
                const float a = sums[n][2 * h + j] * scales.in[h],
                            b = sums[n + 1][2 * h + j] * scales.in[h];
                kept[j] = odd ? b : a;
                got[j] = __shfl_xor_sync(ALL_LANES, odd ? a : b, 1);
            }
            if (row >= 0 && first + 8 * n < out.cols)
                *(float4 *)(y + 8 * n) = odd ? float4{got[0], got[1], kept[0], kept[1]}
                                             : float4{kept[0], kept[1], got[0], got[1]};
        }
    }
}

#endif

template <bool GATED>
__global__ void __launch_bounds__(THREADS, 1) experts_kernel(const __grid_constant__ hopper_job job)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    if (job.result.is_needless())
        return;
    extern __shared__ block_memory shared[];
    stages ring = {*shared, (gate *)(shared + 1), (gate *)(shared + 1) + STAGES};
    int *starts = (int *)(ring.empty + STAGES);
    for (int s = 0; threadIdx.x == 0 && s < STAGES; s++) {
        ring.full[s].prepare(WARPGROUP + 1);
        ring.empty[s].prepare(2 * WARPGROUP / WARP);
    }
    for (size_t e = threadIdx.x; e <= job.picks.routing.experts; e += THREADS)
        starts[e] = job.picks.routing.starts[e];
    expose_shared();
    __syncthreads();

    if (threadIdx.x < WARPGROUP) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
        each_tile(job, starts,
                  [&](const pick_tile &tile, int output) { ring.fill(job, tile, output); });
        asm volatile("cp.async.wait_all;" ::: "memory");
        return;
    }
    asm volatile("setmaxnreg.inc.sync.aligned.u32 224;");
    const int own = __shfl_sync(ALL_LANES, (threadIdx.x - WARPGROUP) / WARP * 16, 0);
    each_tile(job, starts, [&](const pick_tile &tile, int output) {
        if (__shfl_sync(ALL_LANES, own / 64 * 64 >= tile.count, 0)) {
            ring.pass_over(job.steps);
            return;
        }
        const auto row_at = [&](int r) { return r < tile.count ? __ldg(tile.picks + r) : -1; };
        const guards scales(job.result, own, row_at, job.picks.picks_per_row);
        float sums[32][4];
        ring.multiply(sums, own / 64 * 64, job.steps);
        if (GATED)
            job.result.deliver(shared->result, sums, scales, own, output, row_at);
        else
            scatter(job.result.out, sums, scales, own, output, row_at);
    });
#else
    __trap();
#endif
}

void launch_experts(assay_backend *backend, const assay_op *op)
{
    assay_cuda *cuda = (assay_cuda *)backend;
    const bool gated = op->kind == ASSAY_OP_GATED;
    size_t pitch = op->out.cols;
    const assay_view second = gated ? assay_gated_matrix(&pitch, op, true) : op->weight;
    const hopper_job job = {{map_of(cuda, op->weight), map_of(cuda, second)},
                            op,
                            op,
                            (int)pitch,
                            gated ? 0 : TILE,
                            gated ? TILE : 2 * TILE,
                            (int)blocks_for(op->in.cols, DEPTH)};
    const unsigned blocks = min(expert_tiles(op, TILE), cuda->multiprocessors);
    if (gated)
        launch_gating(backend, op, experts_kernel<true>, blocks,
                      dynamic_shared::hopper<ALL_BYTES>(), job);
    else
        launch(backend, op->kernel->name, experts_kernel<false>, blocks, THREADS,
               dynamic_shared::hopper<ALL_BYTES>(), job);
}

bool fits(const assay_op *op)
{
    return !op->weight.stored && op->weight.type->id == ASSAY_F16 && op->out.cols % 8 == 0 &&
           op->routing.experts;
}

} // namespace

void assay_add_experts_hopper_cuda(assay_backend *backend, const assay_type *)
{
    if (!is_hopper(backend))
        return;
    add_kernel(backend, "experts_gated_hopper", ASSAY_OP_GATED, launch_experts, fits, ASSAY_FUSION)
        .workspace = gating::workspace_bytes;
    add_kernel(backend, "experts_hopper", ASSAY_OP_EXPERTS, launch_experts, fits, ASSAY_FUSION);
}
