/* The CPU back end, which is the baseline. Its bits do not depend on the number of threads, on
 * which rows share a call, or on the instruction set. */
#ifndef ASSAY_KERNELS_CPU_CPU_H
#define ASSAY_KERNELS_CPU_CPU_H

#include "kernels/backend.h"
#include "kernels/cpu/isa.h"

enum assay_arithmetic {
    ASSAY_EXACT, /* weights decoded exactly, activations in fp32 */
    /* Rounds to fp16 wherever the GPU does. Its distance from the exact result is the floor: how
     * far an honest GPU may stray. */
    ASSAY_LIKE_GPU,
    /* The same, and attention adds up F16 values in fp16, as llama.cpp's flash attention does. */
    ASSAY_LIKE_LLAMA,
    /* The same, and MATMUL of F16 weights rounds its sums to fp16 every 16 terms, as llama.cpp has
     * cuBLAS do. */
    ASSAY_LIKE_LLAMA_CUBLAS,
};

/* `isa` must not be above assay_best_isa(). */
struct assay_backend *assay_cpu_open(enum assay_isa isa, enum assay_arithmetic arithmetic,
                                     struct assay_error *err);

#endif
