#include "probe/tensor.h"

#include <math.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/random.h"

char *probe_row(const struct probe_tensor *tensor, size_t row)
{
    const size_t matrix = row / tensor->ne[1];
    return probe_row_at(tensor, row % tensor->ne[1], matrix % tensor->ne[2],
                        matrix / tensor->ne[2]);
}

bool probe_can_decode(const struct probe_type *type)
{
    return (type->ours && type->ours->decode) || type->to_float || probe_is_type(type, ASSAY_I32) ||
           probe_is_type(type, ASSAY_I64);
}

/* How many of a row's blocks lie next to each other: all, or one. */
static size_t adjacent_blocks(const struct probe_tensor *tensor)
{
    return tensor->nb[0] == tensor->type.block_bytes ? tensor->ne[0] / tensor->type.block_weights
                                                     : 1;
}

static void decode(float *out, const struct probe_type *type, const void *blocks, size_t count)
{
    if (type->ours && type->ours->decode)
        type->ours->decode(out, blocks, count);
    else if (probe_is_type(type, ASSAY_I32))
        for (size_t i = 0; i < count; i++)
            out[i] = (float)((const int32_t *)blocks)[i];
    else if (probe_is_type(type, ASSAY_I64))
        for (size_t i = 0; i < count; i++)
            out[i] = (float)((const int64_t *)blocks)[i];
    else
        type->to_float(blocks, out, (int64_t)count);
}

void probe_decode_row(float *out, const struct probe_tensor *tensor, const char *row)
{
    const size_t step = adjacent_blocks(tensor) * tensor->type.block_weights;
    for (size_t at = 0; at < tensor->ne[0]; at += step, row += tensor->nb[0])
        decode(out + at, &tensor->type, row, step);
}

bool probe_same_row(const struct probe_tensor *tensor, const char *row, const char *other)
{
    const size_t blocks = adjacent_blocks(tensor);
    for (size_t at = 0; at * tensor->type.block_weights < tensor->ne[0]; at += blocks)
        if (memcmp(row + at * tensor->nb[0], other + at * tensor->nb[0],
                   blocks * tensor->type.block_bytes) != 0)
            return false;
    return true;
}

uint64_t probe_checksum(const struct probe_tensor *tensor)
{
    const size_t blocks = adjacent_blocks(tensor);
    uint64_t sum = 0;
    for (size_t r = 0; tensor->data && r < probe_rows(tensor); r++) {
        const char *row = probe_row(tensor, r);
        for (size_t at = 0; at * tensor->type.block_weights < tensor->ne[0]; at += blocks)
            sum = XXH64(row + at * tensor->nb[0], blocks * tensor->type.block_bytes, sum);
    }
    return sum;
}

void probe_perturb(const struct probe_tensor *tensor, double amount, bool by_row, uint64_t seed)
{
    const size_t stride = tensor->nb[0] / sizeof(float), cols = tensor->ne[0];
    for (size_t r = 0; probe_is_type(&tensor->type, ASSAY_F32) && r < probe_rows(tensor); r++) {
        float *row = (float *)probe_row(tensor, r);
        double squares = 0;
        for (size_t i = 0; by_row && i < cols; i++)
            squares += isfinite(row[i * stride]) ? (double)row[i * stride] * row[i * stride] : 0;
        const double least = sqrt(squares / (double)cols);
        for (size_t i = 0; i < cols; i++) {
            float *value = &row[i * stride];
            const double step = amount * fmax(fabsf(*value), least);
            if (isfinite(*value))
                *value += (float)(assay_random(&seed) & 1 ? step : -step);
        }
    }
}
