/* Adam (Kingma and Ba, 2015), on the logarithms of some factors. */
#ifndef ASSAY_QUANTIZE_DISTIL_ADAM_H
#define ASSAY_QUANTIZE_DISTIL_ADAM_H

#include <stddef.h>

#include "base/error.h"

struct assay_adam {
    size_t count;
    float *gradients, *first_moments, *second_moments; /* the caller adds to the first */
    float *rates;                                      /* the caller sets them */
    double first_decay, second_decay;                  /* each beta, to the number of steps */
};

int assay_adam_open(struct assay_adam *adam, size_t count, struct assay_error *err);

/* Takes one that is all zeros too. */
void assay_adam_free(struct assay_adam *adam);

/* Steps at `share` of each rate, and clears the gradients. */
void assay_adam_step(struct assay_adam *adam, float *factors, double share);

#endif
