/* Seeded random numbers that are the same on every machine. The generator is SplitMix64 (Steele,
 * Lea and Flood, 2014): its state is a counter, so any part of a stream can be made alone. */
#ifndef ASSAY_BASE_RANDOM_H
#define ASSAY_BASE_RANDOM_H

#include <stdint.h>

#ifdef __CUDACC__
#define ASSAY_RANDOM_FUNCTION static inline __host__ __device__
#else
#define ASSAY_RANDOM_FUNCTION static inline
#endif

/* What each number adds to the state. */
#define ASSAY_RANDOM_STEP 0x9e3779b97f4a7c15u

ASSAY_RANDOM_FUNCTION uint64_t assay_random(uint64_t *state)
{
    uint64_t z = *state += ASSAY_RANDOM_STEP;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return z ^ (z >> 31);
}

/* The state of an unrelated stream for each `index`. */
ASSAY_RANDOM_FUNCTION uint64_t assay_random_stream(uint64_t seed, uint64_t index)
{
    uint64_t state = assay_random(&seed) ^ index;
    return assay_random(&state);
}

/* Bell-shaped, with mean 0 and variance 1: the sum of four uniform numbers. */
static inline float assay_random_bell(uint64_t *state)
{
    uint64_t bits = assay_random(state);
    uint64_t sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    return (float)((int32_t)sum - 2 * 0xffff) * (1.7320508f / 65536);
}

#endif
