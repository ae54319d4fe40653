/* What the audit needs of GATED on the CPU. */
#ifndef ASSAY_KERNELS_CPU_MATMUL_H
#define ASSAY_KERNELS_CPU_MATMUL_H

#include "kernels/backend.h"

/* The rows of both matmuls of the GATED that `cpu` ran last, one matmul after the other. */
struct assay_view assay_gated_matmuls(const struct assay_backend *cpu, const struct assay_op *op);

#endif
