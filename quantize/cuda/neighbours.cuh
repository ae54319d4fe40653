/* Filling the including file's copy of the codebook types' shortlists. */
#ifndef ASSAY_QUANTIZE_CUDA_NEIGHBOURS_CUH
#define ASSAY_QUANTIZE_CUDA_NEIGHBOURS_CUH

#include "kernels/cuda/common.cuh"
#include "quantize/encode/neighbours.h"

static void upload_neighbours(assay_backend *backend, int lattice, const void *neighbours)
{
    assay_cuda *cuda = (assay_cuda *)backend;
    const size_t size = sizeof *assay_neighbours;
    assay_cuda_ok(cuda,
                  cudaMemcpyToSymbolAsync(assay_neighbours, neighbours, size, lattice * size,
                                          cudaMemcpyHostToDevice, cuda->stream),
                  "an upload");
    assay_cuda_ok(cuda, cudaStreamSynchronize(cuda->stream), "an upload");
}

#endif
