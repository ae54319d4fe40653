/* Encoding with GPTQ on the GPU. A team of threads takes one row of a panel, with the CPU's own
 * code. The teams of a block have one type, and read the same coefficients. */
#define ASSAY_ENCODE_IN_TEAMS

#include "kernels/cuda/common.cuh"
#include "quantize/cuda/internal.h"
#include "quantize/cuda/neighbours.cuh"
#include "quantize/encode/lattices.h"
#include "quantize/encode/panel.h"
#include "quantize/encode/sub_blocks.h"
#include "quantize/encode/two_scales.h"

namespace
{

constexpr size_t MOST_TYPES = 0
#define ENCODER(type, fit, quick_fit, code, form) +1
#include "quantize/encode/list.h"
#undef ENCODER
    ;

struct choices {
    struct {
        uint16_t id, block_weights, block_bytes;
    } of[MOST_TYPES];
};

constexpr int THREADS = 64, TEAMS = THREADS / TEAM;

__shared__ assay_panel panels[TEAMS];

/* Each type has its own copy of the whole encoder. A call through a pointer would save and restore
 * registers for every 8 values. */
template <assay_type_id TYPE> __device__ __noinline__ float encode_as(char *out);

#define ENCODER(type, fit, quick_fit, code, form)                                                  \
    template <> __device__ __noinline__ float encode_as<type>(char *out)                           \
    {                                                                                              \
        const assay_encoder encoder = {fit, nullptr, code, form, nullptr};                         \
        return encode_panel(out, &encoder, &panels[threadIdx.x / TEAM]);                           \
    }
#include "quantize/encode/list.h"
#undef ENCODER

__device__ float encode(char *out, int id)
{
    switch (id) {
#define ENCODER(type, fit, quick_fit, code, form)                                                  \
    case type:                                                                                     \
        return encode_as<type>(out);
#include "quantize/encode/list.h"
#undef ENCODER
    }
    return NAN;
}

/* The grid is (rows of a type, types, panels). */
__global__ void __launch_bounds__(THREADS, 8)
    panel_kernel(const __grid_constant__ assay_panel_job job, const __grid_constant__ choices types)
{
    const size_t each = job.w.rows / job.type_count, own = blockIdx.x * TEAMS + threadIdx.x / TEAM,
                 r = blockIdx.y * each + own, first = blockIdx.z * ASSAY_PANEL;
    if (own >= each)
        return;
    const auto type = types.of[blockIdx.y];
    const int count = min((int)(job.w.cols - first), (int)ASSAY_PANEL);
    assay_panel &panel = panels[threadIdx.x / TEAM];
    if (member() == 0) {
        panel.count = count;
        panel.block_weights = type.block_weights;
        panel.block_bytes = type.block_bytes;
        panel.w = job.weights + first;
        panel.coefficients = job.coefficients + first * ASSAY_PANEL;
    }
    for (int j = member(); j < count; j += TEAM)
        panel.x[j] = job.moved.data[r * job.moved.stride + first + j];
    team_barrier();
    char *out =
        job.out + r * job.out_stride + (job.at + first) / type.block_weights * type.block_bytes;
    const float loss = encode(out, type.id);
    if (member() == 0)
        job.losses[blockIdx.z * job.w.rows + r] += loss;
    float *w = job.w.data + r * job.w.stride + first;
    for (int j = member(); j < count; j += TEAM) {
        if (!isfinite(w[j]))
            *job.unusable = 1;
        w[j] -= panel.x[j];
    }
}

} // namespace

void assay_load_panel_neighbours_cuda(assay_backend *backend, int lattice, const void *neighbours)
{
    upload_neighbours(backend, lattice, neighbours);
}

void assay_round_panel_cuda(assay_backend *backend, const assay_panel_job *job)
{
    choices types = {};
    for (size_t i = 0; i < job->type_count; i++) {
        const assay_type *type = job->types[i];
        assert(i < MOST_TYPES);
        types.of[i] = {(uint16_t)type->id, (uint16_t)type->block_weights,
                       (uint16_t)type->block_bytes};
    }
    const dim3 grid(blocks_for(job->w.rows / job->type_count, TEAMS), (unsigned)job->type_count,
                    blocks_for(job->w.cols, ASSAY_PANEL));
    launch(backend, "panel", panel_kernel, grid, THREADS, 0, *job, types);
}
