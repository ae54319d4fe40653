/* A device against the CPU baseline, chunk by chunk. */
#ifndef ASSAY_EVAL_CHECK_H
#define ASSAY_EVAL_CHECK_H

#include "eval/measure.h"
#include "eval/verdict.h"

/* Runs every chunk on `device`, in waves as `ppl` does. `baseline` of them, spread evenly over the
 * text, also go through the CPU twice: exactly, and with a GPU's roundings to measure the floor.
 * The caller frees check->chunks, even after a failure. */
int assay_check_device(struct assay_check *check, const struct assay_entry *entry,
                       const struct assay_chunks *chunks, size_t baseline,
                       struct assay_backend *device, struct assay_error *err);

#endif
