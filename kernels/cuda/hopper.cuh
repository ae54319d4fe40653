/* Hopper's own instructions (sm_90a): products by a warpgroup of four warps straight from shared
 * memory, and the barriers that let one warpgroup fetch while others multiply. */
#ifndef ASSAY_KERNELS_CUDA_HOPPER_CUH
#define ASSAY_KERNELS_CUDA_HOPPER_CUH

#include "kernels/cuda/tensor_cores.cuh"

constexpr int WARPGROUP = 4 * WARP;

/* 128 rows of 128 halves, as the tensor cores read them: two sides of 64 columns, in whose rows the
 * groups of 8 are permuted so that a column's fall in different banks. */
struct alignas(1024) square {
    uint4 sides[2][128][8];

    __device__ __forceinline__ uint4 *group(int row, int g)
    {
        return &sides[g / 8][row][g % 8 ^ row % 8];
    }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* Opens each time that `count` arrivals have been made. */
struct gate {
    uint64_t state;

    __device__ __forceinline__ void prepare(int count)
    {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                     "r"(count)
                     : "memory");
    }

    __device__ __forceinline__ void arrive()
    {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this))
                     : "memory");
    }

    /* The arrival is made once this thread's copies so far have landed. */
    __device__ __forceinline__ void arrive_after_copies()
    {
        asm volatile(
            "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this))
            : "memory");
    }

    /* Waits for opening number `round`, from 0, which must be the next or the latest. */
    __device__ __forceinline__ void await(unsigned round)
    {
        for (uint32_t open = 0; !open;)
            asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                         "selp.u32 %0, 1, 0, p;}"
                         : "=r"(open)
                         : "r"(shared_address(this)), "r"(round % 2)
                         : "memory");
    }
};

/* Names the part of a square that starts at `row`, a multiple of 8, and at `column`, one of 16. */
__device__ __forceinline__ uint64_t describe(const square &s, int row, int column)
{
    constexpr uint64_t SIDE = sizeof s.sides[0] / 16, EIGHT_ROWS = 1024 / 16, PERMUTED = 1;
    return (shared_address(&s) % (1 << 18) / 16 + column / 64 * SIDE + row * 8 + column % 64 / 8) |
           SIDE << 16 | EIGHT_ROWS << 32 | PERMUTED << 62;
}

#define ASSAY_SUM_NAMES                                                                            \
    "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "       \
    "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "        \
    "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "        \
    "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
#define ASSAY_4_SUMS(n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define ASSAY_16_SUMS(n)                                                                           \
    ASSAY_4_SUMS(n), ASSAY_4_SUMS(n + 1), ASSAY_4_SUMS(n + 2), ASSAY_4_SUMS(n + 3)
#define ASSAY_SUMS ASSAY_16_SUMS(0), ASSAY_16_SUMS(4), ASSAY_16_SUMS(8), ASSAY_16_SUMS(12)

/* Starts c (64 by 128) = a (64 by 16) b^T, or adds that. Each warp has 16 rows of c, as 16 of
 * multiply()'s results. */
__device__ __forceinline__ void multiply_by_rows(float (&c)[16][4], uint64_t a, uint64_t b,
                                                 bool add)
{
    asm volatile("{.reg .pred p; setp.ne.b32 p, %66, 0;"
                 "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 " ASSAY_SUM_NAMES
                 "%64, %65, p, 1, 1, 0, 0;}"
                 : ASSAY_SUMS
                 : "l"(a), "l"(b), "r"((int)add));
}

/* Starts c += a b, with `a` as multiply() takes it and 16 rows of a square as b. */
__device__ __forceinline__ void multiply_by_columns(float (&c)[16][4], const uint32_t (&a)[4],
                                                    uint64_t b)
{
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 " ASSAY_SUM_NAMES
                 "{%64, %65, %66, %67}, %68, 1, 1, 1, 1;"
                 : ASSAY_SUMS
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

/* Comes before products, once their operands have landed and their sums may be touched. */
__device__ __forceinline__ void begin_products(float (&c)[16][4])
{
    asm volatile("fence.proxy.async.shared::cta; wgmma.fence.sync.aligned;"
                 : ASSAY_SUMS
                 :
                 : "memory");
}

__device__ __forceinline__ void await_products(float (&c)[16][4])
{
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : ASSAY_SUMS
                 :
                 : "memory");
}

#endif

#endif
