/* DECODE and GATHER: stored weights of any type to fp16 or fp32. A thread decodes 8 values with the
 * decoder that the CPU uses, and the file is compiled without fused multiply-adds, so the fp32
 * values are the CPU's, bit for bit. */
#include "kernels/cuda/formats.cuh"

namespace
{

constexpr int THREADS = 256;

struct decode_job {
    rows out, in;
    size_t row_count;
    const int32_t *indices; /* NULL to take the rows in order */
    float scale;
    bool accumulate;
    const char *name, **overflowed;
    ASSAY_PLANT(assay_fault fault;)
};

#ifdef ASSAY_FAULTS
template <typename Format> __device__ void misread(float (&)[8], const char *, int, Format)
{
}

/* Without its mask, an index takes in the lowest bit of the byte after it. */
__device__ void misread(float (&w)[8], const char *row, int g, iq3_s_format)
{
    assay_block_iq3_s block = ((const assay_block_iq3_s *)row)[g / 32];
    block.qh[g % 32 / 4] |= (block.qs[2 * (g % 32) + 1] & 1) << 2 * (g % 4);
    assay_decode_iq3_s(w, &block, g % 32);
}
#endif

template <typename Format> __global__ void __launch_bounds__(THREADS) decode_kernel(decode_job job)
{
    size_t item = (size_t)blockIdx.x * THREADS + threadIdx.x, groups = (job.in.cols + 7) / 8;
    size_t r = item / groups;
    int g = (int)(item % groups);
    if (r >= job.row_count)
        return;
    alignas(16) float w[8];
    const char *row = job.in.row<char>(job.indices ? job.indices[r] : r);
    Format::read(w, row, g, job.in.cols);
    ASSAY_PLANT(if (job.fault.kind == ASSAY_FAULT_DECODER) misread(w, row, g, Format());)

    if (job.out.type == ASSAY_F16) {
        for (int j = 0; j < 8; j++)
            if (fabsf(w[j]) >= 65520 && isfinite(w[j]) && job.overflowed)
                *job.overflowed = job.name;
        job.out.row<uint4>(r)[g] = pack_halves(w);
        return;
    }
    float *y = job.out.row<float>(r) + 8 * g;
    if (!job.accumulate && 8 * g + 8 <= job.in.cols) {
        for (int j = 0; j < 8; j += 4)
            *(float4 *)(y + j) = {job.scale * w[j], job.scale * w[j + 1], job.scale * w[j + 2],
                                  job.scale * w[j + 3]};
        return;
    }
    for (int j = 0; j < 8; j++)
        if (8 * g + j < job.in.cols)
            y[j] = job.accumulate ? y[j] + job.scale * w[j] : job.scale * w[j];
}

template <typename Format> void launch_decode(assay_backend *backend, const assay_op *op)
{
    bool gather = op->kind == ASSAY_OP_GATHER;
    decode_job job = {
        op->out,
        op->in,
        op->out.rows,
        gather ? op->indices : nullptr,
        gather ? op->scale : 1,
        gather && op->accumulate,
        op->name,
        backend->allow_overflow ? nullptr : ((assay_cuda *)backend)->overflowed,
        ASSAY_PLANT(assay_fault_in(op))
    };
    size_t items = op->out.rows * ((op->in.cols + 7) / 8);
    launch(backend, "decode", decode_kernel<Format>, blocks_for(items, THREADS), THREADS, 0, job);
}

} // namespace

void assay_add_decode_cuda(assay_backend *backend, const assay_type *types)
{
    each_format([=](assay_type_id id, auto format) {
        assay_kernel *launcher = launch_decode<decltype(format)>;
        add_kernel(backend, "decode", ASSAY_OP_DECODE, launcher, nullptr, 0, &types[id]);
        add_kernel(backend, "gather", ASSAY_OP_GATHER, launcher, nullptr, 0, &types[id]);
    });
}

cudaError_t assay_probe_kernels_cuda(void)
{
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, decode_kernel<floats<ASSAY_F32>>);
}

int assay_code_generation_cuda(int card_generation)
{
    constexpr int built[] = {__CUDA_ARCH_LIST__}; /* rising, and 900 for sm_90a */
    int generation = 0;
    for (const int architecture : built)
        if (architecture / 100 <= card_generation)
            generation = architecture / 100;
    return generation;
}
