#include "quantize/distil/adam.h"

#include <math.h>

#include "base/memory.h"

/* The gradients are tiny, so epsilon must be too. */
#define BETA_1 0.9f
#define BETA_2 0.99f
#define EPSILON 1e-14f

int assay_adam_open(struct assay_adam *adam, size_t count, struct assay_error *err)
{
    float *all = assay_alloc(count, 4 * sizeof *all, err);
    if (!all)
        return -1;
    *adam = (struct assay_adam){count, all, all + count, all + 2 * count, all + 3 * count, 1, 1};
    return 0;
}

void assay_adam_free(struct assay_adam *adam)
{
    free(adam->gradients);
}

void assay_adam_step(struct assay_adam *adam, float *factors, double share)
{
    adam->first_decay *= BETA_1;
    adam->second_decay *= BETA_2;
    const float step = (float)(share / (1 - adam->first_decay)),
                second_gain = (float)(1 / (1 - adam->second_decay));
    float *first = adam->first_moments, *second = adam->second_moments;
#pragma omp parallel for
    for (size_t i = 0; i < adam->count; i++) {
        const float g = adam->gradients[i];
        first[i] = BETA_1 * first[i] + (1 - BETA_1) * g;
        second[i] = BETA_2 * second[i] + (1 - BETA_2) * g * g;
        factors[i] *=
            1 - step * adam->rates[i] * first[i] / (sqrtf(second[i] * second_gain) + EPSILON);
        adam->gradients[i] = 0;
    }
}
