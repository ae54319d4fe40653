/* Choosing the next token from a row of logits. */
#ifndef ASSAY_ENGINE_SAMPLER_H
#define ASSAY_ENGINE_SAMPLER_H

#include <stddef.h>
#include <stdint.h>

struct assay_sampling {
    double temperature; /* 0 takes the likeliest token, the lowest id on a tie */
    size_t top_k;       /* tokens to choose among, at most ASSAY_MAX_TOP_K */
};

enum {
    ASSAY_MAX_TOP_K = 1024
};

/* The same on every machine, for the same random `state`. Returns -1 if a logit is not finite. */
int32_t assay_sample(const float *logits, size_t count, struct assay_sampling sampling,
                     uint64_t *state);

#endif
