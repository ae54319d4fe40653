/* The faults that can be planted in flash.cu. See kernels/faults.h. */
#ifndef ASSAY_KERNELS_CUDA_FLASH_FAULTS_CUH
#define ASSAY_KERNELS_CUDA_FLASH_FAULTS_CUH

#ifdef ASSAY_FAULTS
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/tensor_cores.cuh"

struct flash_fault {
    assay_fault_kind kind; /* in this block */
    float amount;

    static __device__ uint32_t scramble(uint32_t x)
    {
        x = (x + 0x9e3779b9u) * 0x85ebca6bu;
        return (x ^ x >> 15) * 0xc2b2ae35u >> 8;
    }

    static __device__ void stall(uint64_t nanoseconds)
    {
        for (uint64_t start = now(); now() - start < nanoseconds;)
            __nanosleep(1000);
    }

    __device__ void begin(const attention_job &job, const assay_span &span, bool f16, int &key_head,
                          size_t &cache_row)
    {
        const assay_fault &fault = job.fault;
        bool here =
            fault.chunk < 0 || (fault.kind && fault.places[span.first_row].sequence == fault.chunk);
        kind = here ? fault.kind : ASSAY_FAULT_NONE;
        amount = fault.amount;
        if (kind == ASSAY_FAULT_BARRIER &&
            (!f16 || scramble(blockIdx.x + 64 * blockIdx.y) % 4 != 0))
            kind = ASSAY_FAULT_NONE;
        if (kind == ASSAY_FAULT_HEAD_MAP)
            key_head = blockIdx.x % job.heads / (1 << (32 - __clz(job.heads_per_key - 1)));
        if (kind == ASSAY_FAULT_INDEX_WRAP)
            cache_row = cache_row * job.keys.cols % (1 << 20) / job.keys.cols;
        const bool one_block =
            blockIdx.x == 0 && blockIdx.y == gridDim.y - 1 && (fault.chunk >= 0 || blockIdx.z == 0);
        if (kind == ASSAY_FAULT_CRASH && one_block)
            __trap();
        if (kind == ASSAY_FAULT_HANG && one_block)
            stall(ASSAY_HANG_SECONDS * 1000000000ull);
    }

    __device__ void delay(int warp) const
    {
        if (kind == ASSAY_FAULT_BARRIER && warp == 1)
            stall(20000);
    }

    /* Each thread still waits for its own copies. */
    __device__ bool drops_barrier() const
    {
        if (kind == ASSAY_FAULT_BARRIER)
            await_own_copies();
        return kind == ASSAY_FAULT_BARRIER;
    }

    /* Rounds pairs of halves to 3 bits of mantissa. */
    __device__ void blunt(uint32_t (&pairs)[4]) const
    {
        for (int j = 0; kind == ASSAY_FAULT_PRECISION && j < 4; j++)
            pairs[j] = (pairs[j] + 0x00400040u) & 0xff80ff80u;
    }

    template <int N> __device__ void disturb(float (&out)[N][4]) const
    {
        if (kind != ASSAY_FAULT_NOISE)
            return;
#pragma unroll
        for (int i = 0; i < 4 * N; i++)
            out[i / 4][i % 4] *=
                scramble(i + 256 * (threadIdx.x + 128 * (blockIdx.x + 64 * blockIdx.y))) & 1
                    ? 1 + amount
                    : 1 - amount;
    }
};
#endif

#endif
