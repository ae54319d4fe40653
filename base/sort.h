/* Sorting. */
#ifndef ASSAY_BASE_SORT_H
#define ASSAY_BASE_SORT_H

#include <stddef.h>

/* Into rising order, NaNs last. */
void assay_sort_floats(float *values, size_t count);

#endif
