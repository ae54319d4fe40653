/* How the tiled kernels of EXPERTS share out their picks. */
#ifndef ASSAY_KERNELS_CUDA_PICKS_CUH
#define ASSAY_KERNELS_CUDA_PICKS_CUH

#include "kernels/cuda/common.cuh"

struct pick_tile {
    int expert;
    const int32_t *picks;
    int count;
};

struct experts_job {
    rows out, in, weight;
    const float *row_scale;
    assay_routing routing;
    int picks_per_row;
    ASSAY_PLANT(assay_fault fault;)

    experts_job(const assay_op *op)
        : out(op->out), in(op->in), weight(op->weight), row_scale(op->in.row_scale),
          routing(op->routing), picks_per_row((int)(op->routing.picks / op->in.rows))
    {
        ASSAY_PLANT(fault = assay_fault_in(op);)
    }

    /* Whose weights the tile is multiplied by. */
    __device__ __forceinline__ int expert_of(const pick_tile &tile) const
    {
        ASSAY_PLANT(if (fault.kind == ASSAY_FAULT_EXPERT && tile.expert == 3) return 2;)
        return tile.expert;
    }
};

/* Enough blocks for the worst case, in square tiles of `size`. */
static inline unsigned expert_tiles(const assay_op *op, int size)
{
    return (unsigned)(op->routing.picks / size + op->routing.experts) *
           blocks_for(op->out.cols, size);
}

/* Tiles are numbered through the experts in turn. The last blocks find none. */
__device__ inline pick_tile find_picks(const assay_routing &routing, int number, int size)
{
    for (int expert = 0; expert < (int)routing.experts; expert++) {
        int start = routing.starts[expert], count = routing.starts[expert + 1] - start;
        if (number * size < count)
            return {expert, routing.order + start + number * size,
                    min(size, count - number * size)};
        number -= (count + size - 1) / size;
    }
    return {};
}

#endif
