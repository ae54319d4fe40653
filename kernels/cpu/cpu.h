/* The CPU back end, which is the baseline. Its bits do not depend on the number of threads, on
 * which rows share a call, or on the instruction set. */
#ifndef ASSAY_KERNELS_CPU_CPU_H
#define ASSAY_KERNELS_CPU_CPU_H

#include "kernels/backend.h"
#include "kernels/cpu/isa.h"

enum assay_isa {
    ASSAY_ISA_PLAIN, /* the reference: C alone */
    ASSAY_ISA_AVX2,
    ASSAY_ISA_AVX512,
};

enum assay_arithmetic {
    ASSAY_EXACT, /* weights decoded exactly, activations in fp32 */
    /* Rounds to fp16 wherever the GPU does. Its distance from the exact result is the floor: how
     * far an honest GPU may stray. */
    ASSAY_LIKE_GPU,
    /* The same, and attention adds up F16 values in fp16, as llama.cpp's flash attention does. */
    ASSAY_LIKE_LLAMA,
};

/* The best that this processor has. */
enum assay_isa assay_best_isa(void);

const struct assay_isa_loops *assay_best_loops(void);

/* `isa` must not be above assay_best_isa(). */
struct assay_backend *assay_cpu_open(enum assay_isa isa, enum assay_arithmetic arithmetic,
                                     struct assay_error *err);

/* Fills `order` and `starts` from `expert`, all on the host. */
void assay_group_picks(const struct assay_routing *routing);

/* The rows of both matmuls of the GATED that `cpu` ran last, one matmul after the other. */
struct assay_view assay_gated_matmuls(const struct assay_backend *cpu, const struct assay_op *op);

#endif
