/* What the quantizer's CUDA files share. */
#ifndef ASSAY_QUANTIZE_CUDA_INTERNAL_H
#define ASSAY_QUANTIZE_CUDA_INTERNAL_H

#include "kernels/cuda/internal.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "quantize/cuda_encoders.h"
#include "quantize/encode/encoders.h"

extern const struct assay_algebra assay_algebra_cuda;

void assay_blend_cuda(struct assay_backend *backend, const struct assay_blend *blend);
void assay_scale_blocks_cuda(struct assay_backend *backend, const struct assay_block_scaling *job);
void assay_round_panel_cuda(struct assay_backend *backend, const struct assay_panel_job *job);

/* Each file of kernels has its own copy of the neighbours. This fills that of gptq.cu. */
void assay_load_panel_neighbours_cuda(struct assay_backend *backend, int lattice,
                                      const void *neighbours);

/* Writes the upper triangle of `from` to `to`, with rows and columns in reverse order and zeros for
 * the rest. `identity`, of that shape, becomes one. */
void assay_flip_in_cuda(struct assay_backend *backend, struct assay_matrix to,
                        struct assay_matrix identity, struct assay_matrix from);

/* Reverses them again; or writes NaN, if `*problem` is not 0. */
void assay_flip_out_cuda(struct assay_backend *backend, struct assay_matrix to,
                         struct assay_matrix from, const int *problem);

#ifdef __cplusplus
}
#endif

#endif
