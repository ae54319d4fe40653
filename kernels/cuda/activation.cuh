/* The activations, for the kernels that apply one. */
#ifndef ASSAY_KERNELS_CUDA_ACTIVATION_CUH
#define ASSAY_KERNELS_CUDA_ACTIVATION_CUH

#include "kernels/cuda/common.cuh"

/* Both are x * sigmoid(x * (linear + cubic * x^2)). A `linear` of 0 stands for none. */
struct activation {
    float linear, cubic;

    activation(const assay_op *op)
        : linear(op->activation == ASSAY_GELU ? 1.5957691216f : op->activation == ASSAY_SILU),
          cubic(op->activation == ASSAY_GELU ? 0.0713548163f : 0)
    {
    }

    __device__ __forceinline__ float operator()(float x) const
    {
        return linear == 0 ? x : __fdividef(x, 1 + __expf(-x * fmaf(cubic * x, x, linear)));
    }
};

#endif
