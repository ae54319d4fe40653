/* Whether two texts share passages. */
#ifndef ASSAY_DATASETS_OVERLAP_H
#define ASSAY_DATASETS_OVERLAP_H

#include "datasets/chunks.h"

/* From this share on, figures on one text are said to flatter a file calibrated on the other. */
#define ASSAY_NOTABLE_OVERLAP 0.01

/* The share of the sequences of 32 tokens in `text` that are in `other` too. */
int assay_overlap(double *share, const struct assay_chunks *text, const struct assay_chunks *other,
                  struct assay_error *err);

/* Whether a file's keys say that it was calibrated on a text of the same name as `text`. */
bool assay_was_calibrated_on(const struct assay_keys *keys, const char *text);

#endif
