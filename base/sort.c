#include "base/sort.h"

#include <math.h>
#include <stdlib.h>

static int rising(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    if (isnan(a) || isnan(b))
        return (isnan(a) != 0) - (isnan(b) != 0);
    return (a > b) - (a < b);
}

void assay_sort_floats(float *values, size_t count)
{
    qsort(values, count, sizeof *values, rising);
}
