/* EXPERTS: every expert's matmul in one launch, on tensor cores. cuBLAS would need each expert's
 * number of tokens on the host, and so a synchronization in every layer.
 *
 * A block owns 128 picks of one expert and 128 outputs; each of its 8 warps has 64 by 32 of them.
 * Rows are gathered on their way into shared memory, three slices deep, and scattered on the way
 * out. Each sum runs through the inputs in order, so its bits do not depend on the picks beside it.
 */
#include "kernels/cuda/picks.cuh"
#include "kernels/cuda/tensor_cores.cuh"

namespace
{

constexpr int THREADS = 256, TILE = 128, SLICE = 32, STAGES = 3;

/* Padded by 16 bytes, so that the eight rows of one ldmatrix fall in different banks. */
struct stage {
    __half in[TILE][SLICE + 8], weight[TILE][SLICE + 8];
};

static_assert(STAGES * sizeof(stage) <= ASSAY_TURING_SHARED_BYTES, "no other kernel takes fp16");

/* Each thread fetches the same 16 bytes of every slice, in two rows of each matrix. */
struct fetcher {
    const __half *in[2], *weight[2];
    int row, col, cols;

    __device__ fetcher(const experts_job &job, const pick_tile &t, int first_output)
        : row(threadIdx.x / 4), col(8 * (threadIdx.x % 4)), cols(job.in.cols)
    {
        /* Rows past the edge repeat the last one; their results are not stored. */
        for (int n = 0; n < 2; n++) {
            int r = row + n * TILE / 2;
            in[n] = job.in.row<__half>(t.picks[min(r, t.count - 1)] / job.picks_per_row);
            weight[n] = job.weight.row<__half>((size_t)job.expert_of(t) * job.out.cols +
                                               min(first_output + r, job.out.cols - 1));
        }
    }

    __device__ void start(stage &to, int slice) const
    {
        int k = slice * SLICE + col;
        for (int n = 0; n < 2 && slice * SLICE < cols; n++) {
            copy_async(&to.in[row + n * TILE / 2][col], in[n] + (k < cols ? k : 0), k < cols);
            copy_async(&to.weight[row + n * TILE / 2][col], weight[n] + (k < cols ? k : 0),
                       k < cols);
        }
        commit_copies();
    }
};

__global__ void __launch_bounds__(THREADS, 2) experts_kernel(experts_job job)
{
    extern __shared__ uint4 shared[];
    stage *stages = (stage *)shared;
    const int across = (job.out.cols + TILE - 1) / TILE, first_output = blockIdx.x % across * TILE;
    const pick_tile t = find_picks(job.routing, blockIdx.x / across, TILE);
    if (t.count == 0)
        return;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, top = warp / 4 * 64,
              left = warp % 4 * 32;

    const fetcher fetch(job, t, first_output);
    float sums[4][4][4] = {};
    for (int slice = 0; slice < STAGES - 1; slice++)
        fetch.start(stages[slice], slice);
    for (int slice = 0; slice * SLICE < job.in.cols; slice++) {
        await_own_groups<STAGES - 2>();
        __syncthreads(); /* this slice has landed, and the one before is finished with */
        fetch.start(stages[(slice + STAGES - 1) % STAGES], slice + STAGES - 1);
        const stage &now = stages[slice % STAGES];
#pragma unroll
        for (int k = 0; k < SLICE; k += 16) {
            uint32_t a[4], b[2][4];
#pragma unroll
            for (int n = 0; n < 2; n++)
                load_matrices(
                    b[n],
                    &now.weight[left + 16 * n + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
#pragma unroll
            for (int m = 0; m < 4; m++) {
                load_matrices(a, &now.in[top + 16 * m + lane % 16][k + lane / 16 * 8]);
#pragma unroll
                for (int n = 0; n < 4; n++)
                    multiply(sums[m][n], a, b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
            }
        }
    }

#pragma unroll
    for (int half = 0; half < 8; half++) {
        int r = top + 8 * half + lane / 4;
        if (r >= t.count)
            continue;
        float scale = job.row_scale ? job.row_scale[t.picks[r] / job.picks_per_row] : 1;
        float *y = job.out.row<float>(t.picks[r]);
#pragma unroll
        for (int n = 0; n < 4; n++) {
            const float *pair = &sums[half / 2][n][half % 2 * 2];
            int output = first_output + left + 8 * n + 2 * (lane % 4);
            if (output < job.out.cols)
                *(float2 *)&y[output] = {scale * pair[0], scale * pair[1]};
        }
    }
}

void launch_experts(assay_backend *backend, const assay_op *op)
{
    launch(backend, "experts", experts_kernel, expert_tiles(op, TILE), THREADS,
           dynamic_shared::portable<STAGES * sizeof(stage)>(), experts_job(op));
}

bool is_decoded_f16(const assay_op *op)
{
    return !op->weight.stored && op->weight.type->id == ASSAY_F16;
}

} // namespace

void assay_add_experts_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "experts_f16", ASSAY_OP_EXPERTS, launch_experts, is_decoded_f16);
}
