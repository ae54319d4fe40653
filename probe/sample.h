/* The verdict on a sample of a matmul's or attention's results. A kernel does not say how it
 * rounds, so a pilot, a smaller sample, finds the rounding that explains its results best, and that
 * rounding sets the bound. */
#ifndef ASSAY_PROBE_SAMPLE_H
#define ASSAY_PROBE_SAMPLE_H

#include "probe/deviation.h"
#include "probe/dot.h"

/* Results that are judged together: part of a token's row, or one head. All are sums of squares. */
struct probe_segment {
    size_t count; /* of results; 0 if it was left out */
    double error, variance, size;
};

/* A value that is not finite is wholly wrong, unless its reference is not finite either. */
void probe_segment_add(struct probe_segment *segment, float result, struct probe_estimate expected);

struct probe_sample {
    size_t segment_count;
    /* Fills the zeroed segments; only a few of them for a pilot. */
    void (*evaluate)(struct probe_segment *segments, void *context, struct probe_rounding rounding,
                     bool pilot);
    void *context;
    struct probe_rounding roundings[PROBE_MAX_ROUNDINGS];
    size_t rounding_count;
};

/* The result's precision is ASSAY_INT8_ACTIVATIONS or else ASSAY_FP32. `*used` is the share of the
 * allowed variance that a typical segment has. */
struct probe_deviation probe_judge_sample(const struct probe_sample *sample, double *used);

#endif
