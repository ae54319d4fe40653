/* Encoding with feedback: what rounding leaves of each value moves the values after it, so that
 * they make up for it (GPTQ; Frantar, Ashkboos, Hoefler and Alistarh, 2022).
 *
 * A scale that suits a run's values as they stand is no longer the best once they move. So each run
 * tries several stored scales near the fitted one, feedback and all, and keeps the one that loses
 * least. */
#ifndef ASSAY_QUANTIZE_ENCODE_FEEDBACK_H
#define ASSAY_QUANTIZE_ENCODE_FEEDBACK_H

#include "kernels/cpu/cpu.h"

enum {
    ASSAY_PANEL = 256 /* columns that are encoded together; a multiple of every block */
};

struct assay_panel {
    float x[ASSAY_PANEL];
    size_t count;   /* a whole number of blocks */
    const float *w; /* the importance of what is left of each value */
    /* [count][ASSAY_PANEL]: what is left of x[j], times pulls[j][k], leaves x[k]. */
    const float *pulls;
};

/* Uses up `panel->x`, and returns the sum of w times the square of what was left. */
float assay_encode_panel(void *out, const struct assay_type *type, struct assay_panel *panel,
                         enum assay_isa isa);

#endif
