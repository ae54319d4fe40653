/* A tensor in the host's memory, with ggml's shapes: `ne` counts elements, fastest first, and `nb`
 * gives strides in bytes. A row is `ne[0]` elements. */
#ifndef ASSAY_PROBE_TENSOR_H
#define ASSAY_PROBE_TENSOR_H

#include "gguf/types.h"

struct probe_type {
    const char *name; /* ggml's */
    size_t block_weights, block_bytes;
    const struct assay_type *ours; /* NULL for a fork's own type */
    void (*to_float)(const void *blocks, float *out, int64_t count); /* the build's; or NULL */
};

struct probe_tensor {
    struct probe_type type;
    size_t ne[4], nb[4];
    char *data; /* NULL for an operand that is absent */
};

static inline bool probe_is_type(const struct probe_type *type, enum assay_type_id id)
{
    return type->ours && type->ours->id == id;
}

static inline size_t probe_rows(const struct probe_tensor *tensor)
{
    return tensor->ne[1] * tensor->ne[2] * tensor->ne[3];
}

static inline char *probe_row_at(const struct probe_tensor *tensor, size_t i1, size_t i2, size_t i3)
{
    return tensor->data + i1 * tensor->nb[1] + i2 * tensor->nb[2] + i3 * tensor->nb[3];
}

/* The same, with rows numbered through the last three dimensions. */
char *probe_row(const struct probe_tensor *tensor, size_t row);

bool probe_can_decode(const struct probe_type *type);

/* With our decoder if there is one. Integers become floats. */
void probe_decode_row(float *out, const struct probe_tensor *tensor, const char *row);

/* Neither looks at the bytes between elements. The rows belong to tensors of one layout. */
bool probe_same_row(const struct probe_tensor *tensor, const char *row, const char *other);
uint64_t probe_checksum(const struct probe_tensor *tensor);

/* Moves each finite value of an F32 tensor up or down by `amount` of itself, or of its row's root
 * mean square if `by_row` and that is larger. Leaves other types alone. */
void probe_perturb(const struct probe_tensor *tensor, double amount, bool by_row, uint64_t seed);

#endif
