/* Hopper's own instructions (sm_90a): matmuls by a warpgroup of four warps straight from shared
 * memory, and the barriers that let one warpgroup fetch while others multiply. */
#ifndef ASSAY_KERNELS_CUDA_HOPPER_CUH
#define ASSAY_KERNELS_CUDA_HOPPER_CUH

#include "kernels/cuda/tensor_cores.cuh"

constexpr int WARPGROUP = 4 * WARP;

/* 128 rows of 128 halves, as the tensor cores read them: two sides of 64 columns, in whose rows the
 * groups of 8 are permuted so that a column's fall in different banks. */
struct alignas(1024) square {
    using side = uint4[128][8];
    side sides[2];

    __device__ __forceinline__ uint4 *group(int row, int g)
    {
        return &sides[g / 8][row][g % 8 ^ row % 8];
    }

    /* The part that starts at `row`, a multiple of 8, and at `column`, one of 16. */
    __device__ __forceinline__ const uint4 *part(int row, int column) const
    {
        return &sides[column / 64][row][column % 64 / 8];
    }

    /* A warp writes its 16 rows from `first` on to memory, in whole groups. place(r, g) is where
     * one goes, or NULL. */
    template <typename Place> __device__ __forceinline__ void send(int first, Place place)
    {
        __syncwarp();
#pragma unroll
        for (int n = 0; n < 8; n++) {
            const int r = first + 2 * n + threadIdx.x % WARP / 16, g = threadIdx.x % 16;
            if (uint4 *target = place(r, g))
                *target = *group(r, g);
        }
        __syncwarp();
    }
};

static inline bool is_hopper(const assay_backend *backend)
{
    const assay_cuda *cuda = (const assay_cuda *)backend;
    return ASSAY_WITH_SM90A && cuda->generation == 9 &&
           cuda->shared_bytes >= ASSAY_HOPPER_SHARED_BYTES;
}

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

    /* At its twin in block `rank` of the cluster. */
    __device__ __forceinline__ void arrive_in(unsigned rank)
    {
        asm volatile("{.reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
                     "mbarrier.arrive.shared::cluster.b64 _, [twin];}" ::"r"(shared_address(this)),
                     "r"(rank)
                     : "memory");
    }

    /* It then also waits for the copy engine to bring this many bytes. */
    __device__ __forceinline__ void arrive_expecting(unsigned bytes)
    {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
            "r"(bytes)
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

/* Names a part of a square to the tensor cores. */
__device__ __forceinline__ uint64_t describe(const uint4 *part)
{
    constexpr uint64_t SIDE = sizeof(square::side) / 16, EIGHT_ROWS = 1024 / 16, PERMUTED = 1;
    return shared_address(part) % (1 << 18) / 16 | SIDE << 16 | EIGHT_ROWS << 32 | PERMUTED << 62;
}

#define ASSAY_FIRST_64                                                                             \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "        \
    "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "        \
    "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "        \
    "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63 "
#define ASSAY_SECOND_64                                                                            \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, "        \
    "%81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, "        \
    "%98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, "     \
    "%113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127 "
#define ASSAY_4_SUMS(n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define ASSAY_16_SUMS(n)                                                                           \
    ASSAY_4_SUMS(n), ASSAY_4_SUMS(n + 1), ASSAY_4_SUMS(n + 2), ASSAY_4_SUMS(n + 3)
#define ASSAY_64_SUMS(n)                                                                           \
    ASSAY_16_SUMS(n), ASSAY_16_SUMS(n + 4), ASSAY_16_SUMS(n + 8), ASSAY_16_SUMS(n + 12)

/* Starts c (64 by 128) = a (64 by 16) b^T, or adds that. Each warp has 16 rows of c, as 16 of
 * multiply()'s results. */
__device__ __forceinline__ void multiply_by_rows(float (&c)[16][4], const uint4 *a, const uint4 *b,
                                                 bool add)
{
    asm volatile("{.reg .pred p; setp.ne.b32 p, %66, 0;"
                 "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" ASSAY_FIRST_64
                 "}, %64, %65, p, 1, 1, 0, 0;}"
                 : ASSAY_64_SUMS(0)
                 : "l"(describe(a)), "l"(describe(b)), "r"((int)add));
}

/* The same for 256 rows of b: those of both sides of a square. */
__device__ __forceinline__ void multiply_by_rows(float (&c)[32][4], const uint4 *a, const uint4 *b,
                                                 bool add)
{
    asm volatile("{.reg .pred p; setp.ne.b32 p, %130, 0;"
                 "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {" ASSAY_FIRST_64
                 ", " ASSAY_SECOND_64 "}, %128, %129, p, 1, 1, 0, 0;}"
                 : ASSAY_64_SUMS(0), ASSAY_64_SUMS(16)
                 : "l"(describe(a)), "l"(describe(b)), "r"((int)add));
}

/* Starts c += a b, with `a` as multiply() takes it and 16 rows of a square as b. */
__device__ __forceinline__ void multiply_by_columns(float (&c)[16][4], const uint32_t (&a)[4],
                                                    const uint4 *b)
{
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" ASSAY_FIRST_64
                 "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 1;"
                 : ASSAY_64_SUMS(0)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(describe(b)));
}

/* Keeps the compiler from moving the use of sums past this point. */
template <int N> __device__ __forceinline__ void pin(float (&c)[N][4])
{
#pragma unroll
    for (int n = 0; n < N; n++)
        asm volatile("" : ASSAY_4_SUMS(n) : : "memory");
}

/* Tells it that their values are of no more use. */
template <int N> __device__ __forceinline__ void forget(float (&c)[N][4])
{
#pragma unroll
    for (int n = 0; n < 4 * N; n++)
        asm volatile("" : "=f"(c[n / 4][n % 4]));
}

/* Lets the tensor cores see what threads, rather than the copy engine, put in shared memory. */
__device__ __forceinline__ void expose_shared()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void begin_matmuls()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/* Ends a batch of matmuls, and waits until only the last `PENDING` batches are under way. */
template <int PENDING = 0> __device__ __forceinline__ void await_matmuls()
{
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING)
                 : "memory");
}

#endif

#endif
