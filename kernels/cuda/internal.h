/* What the CUDA back end's files share. The back end is C; the .cu files hold only kernels and
 * their launchers. A launcher queues on the back end's stream and allocates nothing. */
#ifndef ASSAY_KERNELS_CUDA_INTERNAL_H
#define ASSAY_KERNELS_CUDA_INTERNAL_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
#define restrict __restrict__
extern "C" {
#endif

#include "kernels/backend.h"

enum {
    ASSAY_STAGING_SLOTS = 2
};

struct assay_cuda {
    struct assay_backend backend;
    int index; /* of the card */
    cudaStream_t stream, copy_stream;
    cudaEvent_t marked;
    struct {
        void *host; /* pinned */
        cudaEvent_t copied;
    } staging[ASSAY_STAGING_SLOTS];
    size_t next_slot;
    struct assay_cublas *cublas;
    /* In mapped host memory. DECODE leaves here the name of a weight that fp16 cannot hold. */
    const char **overflowed;
    bool failed;
    struct assay_error failure;
};

/* Remembers a failure, unless there is an earlier one. */
void assay_cuda_fail(struct assay_cuda *cuda, const char *doing, const char *reason);

/* The same for a CUDA status. Returns whether all is still well. */
bool assay_cuda_ok(struct assay_cuda *cuda, cudaError_t status, const char *doing);

assay_kernel assay_decode_cuda, assay_norm_cuda, assay_matmul_cuda, assay_activate_cuda,
    assay_heads_cuda, assay_attention_cuda, assay_score_cuda, assay_route_cuda, assay_experts_cuda,
    assay_combine_cuda, assay_squares_cuda;

/* The steps of MATMUL that come before and after cuBLAS. */
assay_kernel assay_matmul_prologue_cuda, assay_matmul_epilogue_cuda;

/* Whether this build holds code that the current card can run. */
cudaError_t assay_probe_kernels_cuda(void);

void assay_cublas_close(struct assay_cublas *cublas);

#ifdef __cplusplus
}
#endif

#endif
