/* Whether two texts share passages. */
#ifndef ASSAY_DATASETS_OVERLAP_H
#define ASSAY_DATASETS_OVERLAP_H

#include "datasets/chunks.h"

/* The share of the runs of 32 tokens in `text` that are in `other` too. */
int assay_overlap(double *share, const struct assay_chunks *text, const struct assay_chunks *other,
                  struct assay_error *err);

#endif
