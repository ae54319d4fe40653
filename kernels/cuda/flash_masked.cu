/* ATTENTION with a selection, for heads of 256, of which few share a key.
 *
 * Gathering keys is bound by the L2 cache, since no two queries share a load. So a query that
 * selects much of what it sees takes the dense kernel with a mask, and only the others gather. That
 * choice follows from a query's position alone. */
#include "kernels/cuda/attention.cuh"

namespace
{

constexpr int THREADS = 128, GATHERED_HEADS = 16;
constexpr int MOST_MASKED_KEYS = 32768;
/* Gathering a key takes as long as the dense kernel takes for that key and so many heads. */
constexpr int GATHER_IN_HEADS = 40;

key_masks masks_of(const assay_op *op)
{
    const size_t heads = assay_min(op->in.cols / op->attention.k.cols, GATHERED_HEADS),
                 keys = assay_min(op->selection.cols * GATHER_IN_HEADS / heads, MOST_MASKED_KEYS);
    return {(uint32_t *)op->workspace, (int)keys,
            (int)blocks_for(assay_min(keys, op->sequences.most_keys), 32)};
}

/* The grid is (queries, spans). */
__global__ void __launch_bounds__(THREADS)
    masks_kernel(key_masks masks, const assay_span *spans, rows selection)
{
    __shared__ uint32_t words[MOST_MASKED_KEYS / 32];
    const assay_span span = spans[blockIdx.y];
    const int seen = span.position + blockIdx.x + 1;
    const size_t row = span.first_row + blockIdx.x;
    if ((int)blockIdx.x >= span.rows || seen > masks.keys)
        return;
    for (int i = threadIdx.x; i < masks.row_words; i += THREADS)
        words[i] = 0;
    __syncthreads();
#pragma unroll 4
    for (int i = threadIdx.x; i < selection.cols; i += THREADS)
        if (const float key = selection.row<float>(row)[i]; key >= 0 && key < seen)
            atomicOr(&words[(int)key / 32], 1u << (int)key % 32);
    __syncthreads();
    for (int i = threadIdx.x; i < masks.row_words; i += THREADS)
        masks.words[row * masks.row_words + i] = words[i];
}

void launch_masked(assay_backend *backend, const assay_op *op)
{
    const key_masks masks = masks_of(op);
    launch(backend, "masks", masks_kernel,
           dim3((unsigned)op->sequences.most_rows, (unsigned)op->sequences.span_count), THREADS, 0,
           masks, op->sequences.spans, op->selection);
    assay_flash_masked_cuda(backend, op, masks);
    if (op->sequences.most_keys > (size_t)masks.keys)
        assay_flash_gather_cuda(backend, op, masks);
}

bool fits(const assay_op *op)
{
    return assay_has_selection(op) && op->in.type->id == ASSAY_F16 && op->head_dim == 256 &&
           assay_value_size(op) == 256;
}

size_t masks_bytes(const assay_op *op)
{
    return op->in.rows * masks_of(op).row_words * sizeof(uint32_t);
}

} // namespace

void assay_add_flash_masked_cuda(assay_backend *backend, const assay_type *)
{
    if (assay_has_flash_masked_cuda(backend))
        add_kernel(backend, "flash_sparse_masked_d256", ASSAY_OP_ATTENTION, launch_masked, fits,
                   ASSAY_FLASH)
            .workspace = masks_bytes;
}
