/* OpenBLAS, loaded when it is first needed: it starts threads as it loads, and most commands have
 * no use for it. The baseline never calls it. */
#ifndef ASSAY_KERNELS_CPU_BLAS_H
#define ASSAY_KERNELS_CPU_BLAS_H

#include "base/error.h"
#include "kernels/cpu/isa.h"

/* CBLAS's numbers. */
enum {
    ASSAY_ROW_MAJOR = 101,
    ASSAY_AS_IS = 111,
    ASSAY_TRANSPOSED = 112,
    ASSAY_UPPER = 121,
};

/* Any number of threads may call these. Those beyond what the library allows wait their turn. */
struct assay_blas {
    char name[64];
    void (*sgemm)(int order, int a_form, int b_form, int rows, int cols, int depth, float scale,
                  const float *a, int a_stride, const float *b, int b_stride, float kept, float *c,
                  int c_stride);
    void (*ssyrk)(int order, int triangle, int a_form, int side, int depth, float scale,
                  const float *a, int a_stride, float kept, float *c, int c_stride);
    /* LAPACK's, in Fortran's order. The last arguments are the lengths of the strings. */
    void (*spotrf)(const char *triangle, const int *side, float *a, const int *stride, int *problem,
                   size_t);
    void (*strtri)(const char *triangle, const char *diagonal, const int *side, float *a,
                   const int *stride, int *problem, size_t, size_t);
    void (*set_threads)(int count);
};

/* The first call decides its instruction set. */
const struct assay_blas *assay_blas_open(enum assay_isa isa, struct assay_error *err);

#endif
