/* Judges FLASH_ATTN_EXT against the probe's own arithmetic, on a sample of pairs of a query and a
 * head. */
#ifndef ASSAY_PROBE_ATTENTION_H
#define ASSAY_PROBE_ATTENTION_H

#include "probe/deviation.h"
#include "probe/dot.h"

/* The last three may have no data. */
struct probe_attention {
    struct probe_tensor result;  /* [value size, heads, queries, streams] */
    struct probe_tensor q;       /* [key size, queries, heads, streams] */
    struct probe_tensor k, v;    /* [size, cells, KV heads, streams or 1] */
    struct probe_tensor mask;    /* [keys, queries, heads or 1, streams or 1] */
    struct probe_tensor sinks;   /* [heads] */
    struct probe_tensor kv_rows; /* [keys, streams]: the cell of each key, or -1 */
    float scale, max_bias, softcap;
};

struct probe_deviation probe_judge_attention(const struct probe_attention *attention,
                                             const struct probe_arithmetic *arithmetic,
                                             uint64_t seed);

#endif
