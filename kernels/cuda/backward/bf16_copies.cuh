/* Copies of an operation's F32 operands in BF16, for tensor cores. */
#ifndef ASSAY_KERNELS_CUDA_BACKWARD_BF16_COPIES_CUH
#define ASSAY_KERNELS_CUDA_BACKWARD_BF16_COPIES_CUH

#include "kernels/cuda/common.cuh"

static inline size_t copy_stride(const assay_view &view)
{
    return assay_round_up(view.cols, 8) * sizeof(uint16_t);
}

static inline size_t copy_bytes(const assay_view &view)
{
    return assay_round_up(view.rows * copy_stride(view), 256);
}

/* Puts them one after another. */
struct bf16_copies {
    assay_backend *backend;
    char *unused; /* of the workspace */

    rows of(const assay_view &view)
    {
        rows copy = view;
        copy.data = unused;
        copy.stride = copy_stride(view);
        copy.type = ASSAY_BF16;
        assay_round_to_bf16_cuda(backend, unused, (const float *)view.data, view.rows, view.cols,
                                 view.stride / sizeof(float));
        unused += copy_bytes(view);
        return copy;
    }
};

#endif
