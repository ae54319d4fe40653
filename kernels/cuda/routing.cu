/* ROUTE and COMBINE: from the router's logits to picks grouped by expert, and from the experts'
 * results back to tokens. Nothing is atomic, so the order of picks and of sums is fixed. */
#include "kernels/cuda/common.cuh"
#include "kernels/exponential.h"

namespace
{

constexpr int THREADS = 256, GROUP_THREADS = 1024;

struct pick_job {
    assay_routing routing;
    assay_gating gating;
    rows in;
    const float *bias, *gain;
    size_t tokens;
};

/* A number for each expert. A lane has every 32nd, and -infinity for those past the last. */
template <int N> struct by_expert {
    float x[N];

    static __device__ __forceinline__ int expert(int n)
    {
        return n * WARP + threadIdx.x % WARP;
    }

    /* Of those from `first` up to `end` but for `spared`: the largest, and the lowest on a tie. */
    __device__ __forceinline__ int best(float &value, int first, int end, int spared = -1) const
    {
        float own = -INFINITY;
        int index = first;
#pragma unroll
        for (int n = 0; n < N; n++)
            if (x[n] > own && expert(n) >= first && expert(n) < end && expert(n) != spared) {
                own = x[n];
                index = expert(n);
            }
        value = warp_reduce(own, larger());
        return -warp_reduce(own == value ? -index : -ASSAY_MAX_EXPERTS, larger());
    }

    __device__ __forceinline__ float of(int wanted) const
    {
        float own = 0;
#pragma unroll
        for (int n = 0; n < N; n++)
            own = n == wanted / WARP ? x[n] : own;
        return __shfl_sync(ALL_LANES, own, wanted % WARP);
    }

    template <typename Drops> __device__ __forceinline__ void drop(Drops drops)
    {
#pragma unroll
        for (int n = 0; n < N; n++)
            x[n] = drops(expert(n)) ? -INFINITY : x[n];
    }
};

template <int N>
__device__ __forceinline__ by_expert<N> shares_of(const by_expert<N> &logits, const pick_job &job)
{
    by_expert<N> shares;
    float top, total = 0;
    logits.best(top, 0, job.in.cols);
#pragma unroll
    for (int n = 0; n < N; n++)
        total += shares.x[n] = job.gating.share == ASSAY_BY_SIGMOID
                                   ? assay_sigmoid(logits.x[n])
                                   : assay_exponential(logits.x[n] - top);
    total = job.gating.share == ASSAY_BY_SOFTMAX ? warp_reduce(total, add()) : 1;
#pragma unroll
    for (int n = 0; n < N; n++)
        shares.x[n] /= total;
    return shares;
}

template <int N>
__device__ __forceinline__ void drop_groups(by_expert<N> &merits, const pick_job &job)
{
    const int groups = (int)job.gating.groups, size = job.in.cols / groups;
    by_expert<1> sums = {{-INFINITY}};
    for (int g = 0; g < groups; g++) {
        float first, second;
        merits.best(second, g * size, (g + 1) * size, merits.best(first, g * size, (g + 1) * size));
        sums.x[0] = sums.expert(0) == g ? first + second : sums.x[0];
    }
    unsigned kept = 0;
    for (size_t k = 0; k < job.gating.groups_used; k++) {
        float value;
        const int g = sums.best(value, 0, groups);
        kept |= 1u << g;
        sums.drop([=](int other) { return other == g; });
    }
    merits.drop([=](int e) { return e >= job.in.cols || !(kept >> e / size & 1); });
}

/* A warp owns a token. Its arithmetic is the CPU's, to the bit. */
template <int N> __global__ void __launch_bounds__(THREADS) pick_kernel(pick_job job)
{
    const size_t token = (size_t)blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP;
    const int lane = threadIdx.x % WARP, used = (int)job.routing.used, count = job.in.cols;
    if (token >= job.tokens)
        return;
    by_expert<N> merits;
    float poison = 0, sum = 0;
#pragma unroll
    for (int n = 0; n < N; n++) {
        const int e = merits.expert(n);
        const float logit =
            e < count && job.gating.share != ASSAY_ALL_ALIKE ? job.in.row<float>(token)[e] : 0;
        poison += 0 * logit; /* NaN if it is not finite */
        merits.x[n] = e >= count ? -INFINITY : isfinite(logit) ? logit : 0;
    }
    poison = warp_reduce(poison, add());
    const by_expert<N> shares = shares_of(merits, job);
#pragma unroll
    for (int n = 0; n < N; n++)
        if ((job.bias || job.gating.groups) && merits.expert(n) < count)
            merits.x[n] = shares.x[n] + (job.bias ? job.bias[merits.expert(n)] : 0);
    if (job.gating.groups)
        drop_groups(merits, job);

    int32_t *picked = job.routing.expert + token * used;
    float *weight = job.routing.weight + token * used;
    for (int k = 0; k < used; k++) {
        float merit;
        const int expert = merits.best(merit, 0, count);
        const float share = shares.of(expert);
        merits.drop([=](int e) { return e == expert; });
        sum += share;
        if (lane == k % WARP) {
            picked[k] = expert;
            weight[k] = share;
        }
    }
    sum = job.gating.unnormalized ? 1 : fmaxf(sum, 1e-20f);
    for (int k = lane; k < used; k += WARP)
        weight[k] = weight[k] / sum * (job.gain ? job.gain[picked[k]] : 1) + poison;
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
#pragma unroll 8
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
#pragma unroll 8
    for (int at = first; at < end; at += WARP) {
        bool mine = at + lane < end && __ldg(routing.expert + at + lane) == expert;
        unsigned ballot = __ballot_sync(ALL_LANES, mine);
        if (mine)
            routing.order[place + __popc(ballot & ((1u << lane) - 1))] = at + lane;
        place += __popc(ballot);
    }
}

/* A block owns a token. Rows are a multiple of 4 long. */
__global__ void __launch_bounds__(THREADS)
    combine_kernel(rows out, rows in, assay_routing routing, const float *by_expert, float scale,
                   bool accumulate)
{
    for (int q = threadIdx.x; 4 * q < out.cols; q += THREADS) {
        float4 sum = {}, y = accumulate ? out.row<float4>(blockIdx.x)[q] : sum;
#pragma unroll 4
        for (size_t pick = blockIdx.x * routing.used; pick < (blockIdx.x + 1) * routing.used;
             pick++) {
            float4 x = in.row<float4>(pick)[q];
            float w = by_expert ? by_expert[routing.expert[pick]] : routing.weight[pick];
            sum = {sum.x + w * x.x, sum.y + w * x.y, sum.z + w * x.z, sum.w + w * x.w};
        }
        out.row<float4>(blockIdx.x)[q] = {y.x + scale * sum.x, y.y + scale * sum.y,
                                          y.z + scale * sum.z, y.w + scale * sum.w};
    }
}

void launch_route(assay_backend *backend, const assay_op *op)
{
    launch(backend, "pick",
           op->routing.experts <= 4 * WARP ? pick_kernel<4> : pick_kernel<ASSAY_MAX_EXPERTS / WARP>,
           blocks_for(op->in.rows, THREADS / WARP), THREADS, 0,
           pick_job{op->routing, op->gating, op->in, (const float *)op->bias.data,
                    (const float *)op->weight.data, op->in.rows});
    launch(backend, "group", group_kernel, (unsigned)op->routing.experts, GROUP_THREADS, 0,
           op->routing);
}

void launch_combine(assay_backend *backend, const assay_op *op)
{
    launch(backend, "combine", combine_kernel, (unsigned)op->out.rows, THREADS, 0, op->out, op->in,
           op->routing, (const float *)op->weight.data, op->scale, op->accumulate);
}

} // namespace

void assay_add_routing_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "route", ASSAY_OP_ROUTE, launch_route);
    add_kernel(backend, "combine", ASSAY_OP_COMBINE, launch_combine);
}
