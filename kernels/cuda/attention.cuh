/* What the kernels of ATTENTION are all told. */
#ifndef ASSAY_KERNELS_CUDA_ATTENTION_CUH
#define ASSAY_KERNELS_CUDA_ATTENTION_CUH

#include "kernels/cuda/caches.cuh"

/* A selection as bits, for the queries that see no more than `keys` keys. */
struct key_masks {
    uint32_t *words; /* [row][row_words] */
    int keys, row_words;
};

struct attention_job {
    rows out, queries, keys, values, recent_keys, recent_values;
    const assay_span *spans;
    int heads, key_size, value_size, heads_per_key, tail;
    int window; /* more than any position, if there is none */
    const float *sinks;
    float scale_log2; /* the score scale, for exponentials in base 2 */
    float cap;        /* of scores that are not yet scaled; 0 for none */
    float *workspace;
    key_masks masks = {};
    ASSAY_PLANT(assay_fault fault;)

    attention_job(const assay_op *op)
        : out(op->out), queries(op->in), keys(op->attention.k), values(op->attention.v),
          recent_keys(op->attention.k_recent), recent_values(op->attention.v_recent),
          spans(op->sequences.spans), heads((int)(op->in.cols / op->head_dim)),
          key_size((int)op->head_dim), value_size((int)assay_value_size(op)),
          heads_per_key((int)(op->in.cols / op->attention.k.cols)), tail((int)op->attention.tail),
          window(op->attention.window ? (int)assay_min(op->attention.window, 1 << 30) : 1 << 30),
          sinks((const float *)op->attention.sinks.data), scale_log2(op->scale * 1.44269504f),
          cap(assay_unscaled_cap(op)), workspace((float *)op->workspace)
    {
        ASSAY_PLANT(fault = assay_fault_in(op);)
    }

    /* A score that is not finite gives NaN. */
    __device__ __forceinline__ float capped(float score) const
    {
        return cap != 0 ? cap * tanhf(score * (1 / cap)) + 0 * score : score;
    }

    /* What a head's sink adds to a sum of weights whose largest score, scaled, is `top`. */
    __device__ __forceinline__ float sunk(int head, float top) const
    {
        return sinks ? exp2f(sinks[head] * 1.44269504f - top) : 0;
    }
};

static inline bool is_cached_in_f16(const assay_op *op)
{
    return !op->attention.tail && op->attention.k.type->id == ASSAY_F16 &&
           op->attention.v.type->id == ASSAY_F16;
}

/* Whether the card has the shared memory for the next. */
bool assay_has_flash_masked_cuda(const assay_backend *backend);

/* Dense flash attention for heads of 256, for those queries that have `masks`. */
void assay_flash_masked_cuda(assay_backend *backend, const assay_op *op, key_masks masks);

/* Its counterpart, which gathers the selected keys of each other query. */
void assay_flash_gather_cuda(assay_backend *backend, const assay_op *op, key_masks masks);

#endif
