#include "base/sort.h"

#include <math.h>
#include <stdlib.h>

static int rising(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return isnan(a) || isnan(b) ? (isnan(a) != 0) - (isnan(b) != 0) : (a > b) - (a < b);
}

void assay_sort_floats(float *values, size_t count)
{
    qsort(values, count, sizeof *values, rising);
}
