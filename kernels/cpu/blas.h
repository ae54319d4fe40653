/* OpenBLAS, loaded when it is first needed: it starts threads as it loads, and most commands have
 * no use for it. The baseline never calls it. */
#ifndef ASSAY_KERNELS_CPU_BLAS_H
#define ASSAY_KERNELS_CPU_BLAS_H

#include "kernels/cpu/cpu.h"

/* CBLAS's numbers. */
enum {
    ASSAY_ROW_MAJOR = 101,
    ASSAY_AS_IS = 111,
    ASSAY_TRANSPOSED = 112,
};

struct assay_blas {
    char name[64];
    void (*sgemm)(int order, int a_form, int b_form, int rows, int cols, int depth, float scale,
                  const float *a, int a_stride, const float *b, int b_stride, float kept, float *c,
                  int c_stride);
};

/* The first call decides its instruction set and takes OpenMP's number of threads. */
const struct assay_blas *assay_blas_open(enum assay_isa isa, struct assay_error *err);

#endif
