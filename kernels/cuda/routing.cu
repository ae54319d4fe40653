/* ROUTE and COMBINE: from the router's logits to picks grouped by expert, and from the experts'
 * results back to tokens. Nothing is atomic, so the order of picks and of sums is fixed. */
#include "kernels/cuda/common.cuh"

namespace
{

constexpr int THREADS = 256, GROUP_THREADS = 1024, PER_LANE = ASSAY_MAX_EXPERTS / WARP;

/* A warp owns a token, and each lane every 32nd expert. */
__global__ void __launch_bounds__(THREADS)
    pick_kernel(assay_routing routing, rows in, size_t tokens)
{
    const size_t token = (size_t)blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP;
    const int lane = threadIdx.x % WARP, used = (int)routing.used;
    if (token >= tokens)
        return;
    float logits[PER_LANE], poison = 0, top = 0, sum = 0;
#pragma unroll
    for (int n = 0; n < PER_LANE; n++) {
        bool there = n * WARP + lane < in.cols;
        float logit = there ? in.row<float>(token)[n * WARP + lane] : 0;
        poison += 0 * logit; /* NaN if it is not finite */
        logits[n] = !there ? -INFINITY : isfinite(logit) ? logit : 0;
    }
    poison = warp_reduce(poison, add());

    float *weight = routing.weight + token * used;
    for (int k = 0; k < used; k++) {
        float own = -INFINITY;
        int index = 0;
#pragma unroll
        for (int n = 0; n < PER_LANE; n++)
            if (logits[n] > own) {
                own = logits[n];
                index = n * WARP + lane;
            }
        float best = warp_reduce(own, larger());
        int expert = -warp_reduce(own == best ? -index : -ASSAY_MAX_EXPERTS, larger());
#pragma unroll
        for (int n = 0; n < PER_LANE; n++)
            logits[n] = n * WARP + lane == expert ? -INFINITY : logits[n];
        top = k == 0 ? best : top;
        sum += expf(best - top);
        if (lane == k % WARP) {
            routing.expert[token * used + k] = expert;
            weight[k] = expf(best - top);
        }
    }
    for (int k = lane; k < used; k += WARP)
        weight[k] = weight[k] / sum + poison;
}

/* A block owns an expert, and each warp a stretch of the picks. It counts, then places. */
__global__ void __launch_bounds__(GROUP_THREADS) group_kernel(assay_routing routing)
{
    __shared__ int counts[GROUP_THREADS / WARP];
    const int expert = blockIdx.x, warp = threadIdx.x / WARP, lane = threadIdx.x % WARP,
              picks = (int)routing.picks;
    const int stretch = (picks + GROUP_THREADS - 1) / GROUP_THREADS * WARP;
    const int first = warp * stretch, end = min(first + stretch, picks);
    int lower = 0, own = 0;
    for (int pick = first + lane; pick < end; pick += WARP) {
        lower += routing.expert[pick] < expert;
        own += routing.expert[pick] == expert;
    }
    own = warp_reduce(own, add());
    if (lane == 0)
        counts[warp] = own;
    int place = block_reduce(lower, add());
    if (threadIdx.x == 0) {
        routing.starts[expert] = place;
        if (expert == 0)
            routing.starts[routing.experts] = picks;
    }
    for (int earlier = 0; earlier < warp; earlier++)
        place += counts[earlier];
    for (int at = first; at < end; at += WARP) {
        bool mine = at + lane < end && routing.expert[at + lane] == expert;
        unsigned ballot = __ballot_sync(ALL_LANES, mine);
        if (mine)
            routing.order[place + __popc(ballot & ((1u << lane) - 1))] = at + lane;
        place += __popc(ballot);
    }
}

/* A block owns a token. Rows are a multiple of 4 long. */
__global__ void __launch_bounds__(THREADS)
    combine_kernel(rows out, rows in, assay_routing routing, float scale)
{
    for (int q = threadIdx.x; 4 * q < out.cols; q += THREADS) {
        float4 sum = {}, y = out.row<float4>(blockIdx.x)[q];
        for (size_t pick = blockIdx.x * routing.used; pick < (blockIdx.x + 1) * routing.used;
             pick++) {
            float4 x = in.row<float4>(pick)[q];
            float w = routing.weight[pick];
            sum = {sum.x + w * x.x, sum.y + w * x.y, sum.z + w * x.z, sum.w + w * x.w};
        }
        out.row<float4>(blockIdx.x)[q] = {y.x + scale * sum.x, y.y + scale * sum.y,
                                          y.z + scale * sum.z, y.w + scale * sum.w};
    }
}

void launch_route(assay_backend *backend, const assay_op *op)
{
    launch(backend, "pick", pick_kernel, blocks_for(op->in.rows, THREADS / WARP), THREADS, 0,
           op->routing, op->in, op->in.rows);
    launch(backend, "group", group_kernel, (unsigned)op->routing.experts, GROUP_THREADS, 0,
           op->routing);
}

void launch_combine(assay_backend *backend, const assay_op *op)
{
    launch(backend, "combine", combine_kernel, (unsigned)op->out.rows, THREADS, 0, op->out, op->in,
           op->routing, op->scale);
}

} // namespace

void assay_add_routing_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "route", ASSAY_OP_ROUTE, launch_route);
    add_kernel(backend, "combine", ASSAY_OP_COMBINE, launch_combine);
}
