/* Judges MUL_MAT and MUL_MAT_ID against the probe's own arithmetic, on a sample: every token on one
 * weight row in 64, and a few tokens on bands of adjacent rows. */
#ifndef ASSAY_PROBE_MATMUL_H
#define ASSAY_PROBE_MATMUL_H

#include "probe/deviation.h"
#include "probe/dot.h"

/* `experts` has no data for a plain matmul. `wants_bf16` is the node's own request. */
struct probe_matmul {
    struct probe_tensor result, weights, input, experts;
    bool wants_bf16;
    bool of_cache; /* the matrix is no weight, as in attention that is not fused */
};

struct probe_deviation probe_judge_matmul(const struct probe_matmul *matmul,
                                          const struct probe_arithmetic *arithmetic, uint64_t seed);

#endif
