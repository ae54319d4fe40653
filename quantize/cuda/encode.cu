/* The encoders on the GPU. A thread encodes one block, with the CPU's own code. The threads of a
 * warp take the same columns of neighbouring rows, so they read the same importances. */
#include "kernels/cuda/common.cuh"
#include "quantize/cuda/internal.h"
#include "quantize/cuda/neighbours.cuh"
#include "quantize/encode/gptq.h"
#include "quantize/encode/lattices.h"
#include "quantize/encode/two_scales.h"

namespace
{

constexpr int THREADS = 128, MOST_WEIGHTS = 256;

struct encode_job {
    rows out, in;
    unsigned row_count;
    int block_weights, block_bytes;
    const float *importance;
    uint32_t *unusable;
};

struct all_ones {
    float values[MOST_WEIGHTS] = {};

    constexpr all_ones()
    {
        for (float &value : values)
            value = 1;
    }
};

__device__ constexpr all_ones ones;

using fitter = void(void *, const float *, const float *);

template <fitter fit, void code(void *, const float *, const float *, int)>
__global__ void __launch_bounds__(THREADS) encode_kernel(encode_job job)
{
    const unsigned item = blockIdx.x * THREADS + threadIdx.x, r = item % job.row_count,
                   b = item / job.row_count;
    const int n = job.block_weights;
    if (b >= job.in.cols / n)
        return;
    float x[MOST_WEIGHTS];
    uint32_t peak = 0;
    for (int i = 0; i < n; i += 4) {
        float4 quad = job.in.row<float4>(r)[(b * n + i) / 4];
        const float values[4] = {quad.x, quad.y, quad.z, quad.w};
        for (int j = 0; j < 4; j++) {
            peak = max(peak, assay_bits_of(fabsf(values[j])));
            x[i + j] = clamp(values[j], -ASSAY_LARGEST_WEIGHT, ASSAY_LARGEST_WEIGHT);
        }
    }
    if (!isfinite(assay_float_of(peak)))
        *job.unusable = 1;

    const float *w = job.importance ? job.importance + b * n : ones.values;
    alignas(4) uint8_t block[sizeof(assay_any_block)];
    for (int i = 0; i < job.block_bytes; i++)
        block[i] = 0;
    fit(block, x, w);
#pragma unroll 1
    for (int i = 0; i < n; i += 8)
        code(block, x + i, w + i, i / 8);
    for (int i = 0; i < job.block_bytes; i++)
        job.out.row<uint8_t>(r)[(size_t)b * job.block_bytes + i] = block[i];
}

const struct {
    assay_type_id type;
    void (*thorough)(encode_job), (*quick)(encode_job);
} encoders[] = {
#define ENCODER(type, fit, quick_fit, code, form)                                                  \
    {type, encode_kernel<fit, code>, encode_kernel<quick_fit, code>},
#include "quantize/encode/list.h"
};

void enter(assay_backend *backend)
{
    assay_cuda *cuda = (assay_cuda *)backend;
    assay_cuda_ok(cuda, cudaSetDevice(cuda->index), "a change of thread");
}

void load_neighbours(assay_backend *backend, int lattice, const void *neighbours)
{
    upload_neighbours(backend, lattice, neighbours);
    assay_load_panel_neighbours_cuda(backend, lattice, neighbours);
}

void encode(assay_backend *backend, const assay_encoding *encoding)
{
    const assay_type *type = encoding->out.type;
    encode_job job = {encoding->out,
                      encoding->in,
                      (unsigned)encoding->in.rows,
                      (int)type->block_weights,
                      (int)type->block_bytes,
                      encoding->importance,
                      encoding->unusable};
    size_t blocks = encoding->in.rows * (encoding->in.cols / type->block_weights);
    for (const auto &encoder : encoders)
        if (encoder.type == type->id) {
            launch(backend, "encode", encoding->quick ? encoder.quick : encoder.thorough,
                   blocks_for(blocks, THREADS), THREADS, 0, job);
            return;
        }
    assay_cuda_fail((assay_cuda *)backend, type->name, "there is no encoder for this type");
}

} // namespace

extern "C" __attribute__((visibility("default")))
const assay_cuda_encoders assay_cuda_encoders_5 = {enter, load_neighbours, encode,
                                                   assay_scale_blocks_cuda, &assay_algebra_cuda};
