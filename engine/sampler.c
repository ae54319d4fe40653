#include "engine/sampler.h"

#include <math.h>

#include "base/elementary.h"
#include "base/memory.h"
#include "base/random.h"

enum {
    STRIDE = 64 /* logits that are passed over together */
};

/* Whether all are finite and at most `least`. It has no branch, so it becomes vector code. */
static bool all_unlikely(const float *logits, size_t count, float least)
{
    int all = 1;
    for (size_t i = 0; i < count; i++)
        all &= (logits[i] <= least) & (logits[i] > -INFINITY);
    return all;
}

int32_t assay_sample(const float *logits, size_t count, struct assay_sampling sampling,
                     uint64_t *state)
{
    int32_t best[ASSAY_MAX_TOP_K] = {0}; /* the likeliest first */
    size_t room = sampling.temperature > 0 ? sampling.top_k : 1, held = 0;
    float least = -INFINITY;
    for (size_t id = 0; id < count; id++) {
        if (id % STRIDE == 0 && id + STRIDE <= count && all_unlikely(logits + id, STRIDE, least)) {
            id += STRIDE - 1;
            continue;
        }
        if (all_unlikely(logits + id, 1, least))
            continue;
        if (!isfinite(logits[id]))
            return -1;
        size_t at = held < room ? held++ : room - 1;
        for (; at > 0 && logits[best[at - 1]] < logits[id]; at--)
            best[at] = best[at - 1];
        best[at] = (int32_t)id;
        least = held == room ? logits[best[room - 1]] : -INFINITY;
    }
    if (held <= 1)
        return best[0];

    double running[ASSAY_MAX_TOP_K], sum = 0;
    for (size_t i = 0; i < held; i++)
        running[i] = sum += assay_exp((logits[best[i]] - logits[best[0]]) / sampling.temperature);
    double drawn = (double)(assay_random(state) >> 11) * 0x1p-53 * sum;
    size_t chosen = 0;
    while (chosen + 1 < held && running[chosen] <= drawn)
        chosen++;
    return best[chosen];
}
