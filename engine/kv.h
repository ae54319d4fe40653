/* How keys and values are cached: their types, and the rotation that llama.cpp gives quantized
 * ones. Every key and value passes through the cache before it is used, the current token's too. */
#ifndef ASSAY_ENGINE_KV_H
#define ASSAY_ENGINE_KV_H

#include "base/error.h"
#include "gguf/types.h"

struct assay_kv {
    const struct assay_type *keys, *values;
};

/* TYPE or KTYPE/VTYPE, in any letter case; int8 means q8_0. */
int assay_kv_parse(struct assay_kv *kv, const char *text, struct assay_error *err);

/* "f16" or "q8_0/f16". Returns `out`. */
char *assay_kv_name(char out[32], struct assay_kv kv);

/* Fails if heads of this size cannot be cached so. */
int assay_kv_check(struct assay_kv kv, size_t head_size, struct assay_error *err);

/* The size of the Hadamard matrix for keys (and queries), and for values; 0 for no rotation. */
size_t assay_key_rotation(struct assay_kv kv, size_t head_size);
size_t assay_value_rotation(struct assay_kv kv, size_t head_size);

#endif
