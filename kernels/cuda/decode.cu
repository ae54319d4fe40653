/* DECODE and GATHER: stored weights of any type to fp16 or fp32. A thread decodes 8 values with the
 * decoder that the CPU uses, and the file is compiled without fused multiply-adds, so the fp32
 * values are the CPU's, bit for bit. */
#include "gguf/lattice_blocks.h"
#include "kernels/cuda/common.cuh"

namespace
{

constexpr int THREADS = 256;

struct decode_job {
    rows out, in;
    size_t row_count;
    int groups_per_block, block_bytes;
    const int32_t *indices; /* NULL to take the rows in order */
    float scale;
    bool accumulate;
    const char *name, **overflowed;
};

template <void decode(float *, const void *, int)> struct blocks {
    static __device__ void read(float *w, const char *row, int g, const decode_job &job)
    {
        decode(w, row + (size_t)(g / job.groups_per_block) * job.block_bytes,
               g % job.groups_per_block);
    }
};

/* Stored rows of floats have any length, and so any alignment. */
struct floats {
    static __device__ void read(float (&w)[8], const char *row, int g, const decode_job &job)
    {
        if (job.in.cols % 8 == 0) {
            load_group(w, row, job.in.type, g);
            return;
        }
        for (int j = 0, i = 8 * g; j < 8; j++, i++)
            w[j] = i >= job.in.cols           ? 0
                   : job.in.type == ASSAY_F32 ? ((const float *)row)[i]
                   : job.in.type == ASSAY_F16 ? assay_from_f16(((const uint16_t *)row)[i])
                                              : assay_from_bf16(((const uint16_t *)row)[i]);
    }
};

template <typename Format> __global__ void __launch_bounds__(THREADS) decode_kernel(decode_job job)
{
    size_t item = (size_t)blockIdx.x * THREADS + threadIdx.x, groups = (job.in.cols + 7) / 8;
    size_t r = item / groups;
    int g = (int)(item % groups);
    if (r >= job.row_count)
        return;
    alignas(16) float w[8];
    Format::read(w, job.in.row<char>(job.indices ? job.indices[r] : r), g, job);

    if (job.out.type == ASSAY_F16) {
        for (int j = 0; j < 8; j++)
            if (fabsf(w[j]) >= 65520 && isfinite(w[j]))
                *job.overflowed = job.name;
        job.out.row<uint4>(r)[g] = pack_halves(w);
        return;
    }
    float *y = job.out.row<float>(r) + 8 * g;
    for (int j = 0; j < 8; j++)
        if (8 * g + j < job.in.cols)
            y[j] = job.accumulate ? y[j] + job.scale * w[j] : job.scale * w[j];
}

const struct {
    assay_type_id type;
    void (*kernel)(decode_job);
} decoders[] = {
    {ASSAY_F32, decode_kernel<floats>},
    {ASSAY_F16, decode_kernel<floats>},
    {ASSAY_BF16, decode_kernel<floats>},
    {ASSAY_Q4_0, decode_kernel<blocks<assay_decode_q4_0>>},
    {ASSAY_Q4_1, decode_kernel<blocks<assay_decode_q4_1>>},
    {ASSAY_Q5_0, decode_kernel<blocks<assay_decode_q5_0>>},
    {ASSAY_Q5_1, decode_kernel<blocks<assay_decode_q5_1>>},
    {ASSAY_Q8_0, decode_kernel<blocks<assay_decode_q8_0>>},
    {ASSAY_Q2_K, decode_kernel<blocks<assay_decode_q2_k>>},
    {ASSAY_Q3_K, decode_kernel<blocks<assay_decode_q3_k>>},
    {ASSAY_Q4_K, decode_kernel<blocks<assay_decode_q4_k>>},
    {ASSAY_Q5_K, decode_kernel<blocks<assay_decode_q5_k>>},
    {ASSAY_Q6_K, decode_kernel<blocks<assay_decode_q6_k>>},
    {ASSAY_IQ1_S, decode_kernel<blocks<assay_decode_iq1_s>>},
    {ASSAY_IQ1_M, decode_kernel<blocks<assay_decode_iq1_m>>},
    {ASSAY_IQ2_XXS, decode_kernel<blocks<assay_decode_iq2_xxs>>},
    {ASSAY_IQ2_XS, decode_kernel<blocks<assay_decode_iq2_xs>>},
    {ASSAY_IQ2_S, decode_kernel<blocks<assay_decode_iq2_s>>},
    {ASSAY_IQ3_XXS, decode_kernel<blocks<assay_decode_iq3_xxs>>},
    {ASSAY_IQ3_S, decode_kernel<blocks<assay_decode_iq3_s>>},
    {ASSAY_IQ4_NL, decode_kernel<blocks<assay_decode_iq4_nl>>},
    {ASSAY_IQ4_XS, decode_kernel<blocks<assay_decode_iq4_xs>>},
    {ASSAY_TQ1_0, decode_kernel<blocks<assay_decode_tq1_0>>},
    {ASSAY_TQ2_0, decode_kernel<blocks<assay_decode_tq2_0>>},
    {ASSAY_MXFP4, decode_kernel<blocks<assay_decode_mxfp4>>},
    {ASSAY_NVFP4, decode_kernel<blocks<assay_decode_nvfp4>>},
    {ASSAY_Q1_0, decode_kernel<blocks<assay_decode_q1_0>>},
    {ASSAY_Q2_0, decode_kernel<blocks<assay_decode_q2_0>>},
};

} // namespace

void assay_decode_cuda(assay_backend *backend, const assay_op *op)
{
    assay_cuda *cuda = (assay_cuda *)backend;
    const assay_type *type = op->in.type;
    bool gather = op->kind == ASSAY_OP_GATHER;
    decode_job job = {op->out,
                      op->in,
                      op->out.rows,
                      (int)type->block_weights / 8,
                      (int)type->block_bytes,
                      gather ? op->indices : nullptr,
                      gather ? op->scale : 1,
                      gather && op->accumulate,
                      op->name,
                      cuda->overflowed};
    for (const auto &decoder : decoders)
        if (decoder.type == type->id) {
            size_t items = op->out.rows * ((op->in.cols + 7) / 8);
            launch(backend, "decode", decoder.kernel, blocks_for(items, THREADS), THREADS, 0, job);
            return;
        }
    assay_cuda_fail(cuda, type->name, "there is no decoder for this type");
}

cudaError_t assay_probe_kernels_cuda(void)
{
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, decode_kernel<floats>);
}
