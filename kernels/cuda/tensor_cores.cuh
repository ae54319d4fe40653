/* The instructions that feed and drive tensor cores. Turing has no asynchronous copies, so there a
 * copy is done at once, which is the earliest that it may land on other cards. */
#ifndef ASSAY_KERNELS_CUDA_TENSOR_CORES_CUH
#define ASSAY_KERNELS_CUDA_TENSOR_CORES_CUH

#include "kernels/cuda/common.cuh"

__device__ __forceinline__ uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

#if __CUDA_ARCH__ >= 800

/* Starts to copy 16 bytes to shared memory. */
__device__ __forceinline__ void copy_async(void *shared, const void *source)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
                 "l"(source)
                 : "memory");
}

/* The same for the first `bytes` of them, with zeros for the rest. It takes ten more instructions.
 * `source` must be a valid address even for none. */
__device__ __forceinline__ void copy_async_part(void *shared, const void *source, int bytes)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
                 "l"(source), "r"(bytes)
                 : "memory");
}

/* All 16 if they are `wanted`, and otherwise zeros. */
__device__ __forceinline__ void copy_async(void *shared, const void *source, bool wanted)
{
    asm volatile(
        "{.reg .pred p; setp.eq.b32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p;}" ::"r"(
            shared_address(shared)),
        "l"(source), "r"((int)wanted)
        : "memory");
}

/* Makes a group of the copies that this thread has started since the last group. */
__device__ __forceinline__ void commit_copies()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits until all but the newest PENDING of this thread's groups have landed. */
template <int PENDING> __device__ __forceinline__ void await_own_groups()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

__device__ __forceinline__ void await_own_copies()
{
    asm volatile("cp.async.wait_all;" ::: "memory");
}

#else

__device__ __forceinline__ void copy_async(void *shared, const void *source, bool wanted = true)
{
    *(uint4 *)shared = wanted ? *(const uint4 *)source : uint4{};
}

__device__ __forceinline__ void copy_async_part(void *shared, const void *source, int bytes)
{
    if (bytes == 16)
        return copy_async(shared, source);
    for (int i = 0; i < 16; i++)
        ((char *)shared)[i] = i < bytes ? ((const char *)source)[i] : 0;
}

__device__ __forceinline__ void commit_copies()
{
}

template <int PENDING> __device__ __forceinline__ void await_own_groups()
{
}

__device__ __forceinline__ void await_own_copies()
{
}

#endif

/* Waits until the copies of every thread in the block have landed. It is a barrier too. */
__device__ __forceinline__ void await_copies()
{
    await_own_copies();
    __syncthreads();
}

/* Four 8-by-8 matrices; lanes 8m to 8m + 7 name the rows of matrix m. */
__device__ __forceinline__ void load_matrices(uint32_t (&m)[4], const __half *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row))
                 : "memory");
}

__device__ __forceinline__ void load_transposed(uint32_t (&m)[4], const __half *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* c (16 by 8) += a (16 by 16) b. A lane holds columns 2 (lane % 4) and the next, of row lane / 4 in
 * c[0] and c[1], and of that row + 8 in c[2] and c[3]. */
__device__ __forceinline__ void multiply(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                         uint32_t b1)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    for (int half = 0; half < 2; half++) /* of the depth */
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
            "{%0, %1, %2, %3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
#endif
}

/* The same for operands in BF16. A back end that `lacks_bf16` is never asked for it. */
__device__ __forceinline__ void multiply_bf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                              uint32_t b1)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    __trap();
#endif
}

#endif
