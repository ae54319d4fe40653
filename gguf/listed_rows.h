/* Reading many scattered rows of a table, such as an embedding. */
#ifndef ASSAY_GGUF_LISTED_ROWS_H
#define ASSAY_GGUF_LISTED_ROWS_H

#include "gguf/source.h"

/* Sorts `listed` and drops its repeats. `*count` becomes the number that are left, and places[i]
 * is where the old listed[i] now is. */
int assay_sort_listed_rows(int32_t *places, int32_t *listed, size_t *count,
                           struct assay_error *err);

/* Row i of `out` gets row listed[i] of the tensor, as it is stored. A system call costs more than a
 * short row does, so rows that rise in small steps are read together. */
int assay_read_listed_rows(void *out, const struct assay_source *source,
                           const struct assay_tensor *tensor, const int32_t *listed, size_t count,
                           struct assay_error *err);

#endif
