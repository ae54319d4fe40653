#include "models/hf/decoding.h"

#include <math.h>
#include <string.h>

#include "gguf/blocks.h"

enum {
    SCALES_AT_ONCE = 4096
};

void assay_decoding_free(struct assay_decoding *job)
{
    assay_buffer_free(&job->codes);
    assay_buffer_free(&job->scales);
    assay_buffer_free(&job->zeros);
    assay_buffer_free(&job->floats);
}

/* `count` values from number `first` on, as they are stored. NULL on failure. */
static const uint8_t *fetch(struct assay_buffer *into, const struct assay_decoding *job,
                            const struct assay_stored *stored, size_t first, size_t count)
{
    const size_t size = stored->value_bytes;
    if (assay_buffer_resize(into, count * size, job->err) != 0 ||
        assay_safetensors_read(job->files, stored, into->data, first * size, count * size,
                               job->err) != 0)
        return NULL;
    return (const uint8_t *)into->data;
}

/* Every 4-bit format stores neighbours together, the first in the low bits. */
static int nibble(const uint8_t *codes, size_t index)
{
    return codes[index / 2] >> index % 2 * 4 & 15;
}

static size_t scales_across(const struct assay_encoding *encoding)
{
    return assay_ceil_div(encoding->cols, encoding->tile[1]);
}

static const uint8_t *fetch_scales(struct assay_decoding *job, size_t row)
{
    const struct assay_encoding *encoding = job->encoding;
    const size_t across = scales_across(encoding),
                 down = row / encoding->rows * assay_ceil_div(encoding->rows, encoding->tile[0]) +
                        row % encoding->rows / encoding->tile[0];
    return fetch(&job->scales, job, encoding->scales, down * across, across);
}

static float scale_at(const struct assay_encoding *encoding, const uint8_t *scales, size_t index)
{
    if (encoding->codes == ASSAY_MXFP4_CODES)
        return scales[index] == 255 ? NAN : ldexpf(1, scales[index] - 127);
    if (encoding->codes == ASSAY_NVFP4_CODES)
        return assay_from_e4m3(scales[index]);
    float scale;
    encoding->scales->type->decode(&scale, scales + index * encoding->scales->value_bytes, 1);
    return scale;
}

static const uint8_t *fetch_nibbles(struct assay_decoding *job, size_t row)
{
    const size_t values = job->encoding->cols / assay_weights_per_value(job->encoding->codes);
    return fetch(&job->codes, job, job->stored, row * values, values);
}

static int decode_codes(float *x, struct assay_decoding *job, size_t first, size_t count)
{
    const struct assay_encoding *encoding = job->encoding;
    const size_t col = first % encoding->cols;
    const uint8_t *codes = encoding->codes == ASSAY_FP8_CODES
                               ? fetch(&job->codes, job, job->stored, first, count)
                               : fetch_nibbles(job, first / encoding->cols);
    if (!codes)
        return -1;
    if (encoding->codes == ASSAY_FP8_CODES)
        for (size_t i = 0; i < count; i++)
            x[i] = assay_from_e4m3(codes[i]);
    else if (encoding->codes == ASSAY_INT4_CODES)
        for (size_t i = 0; i < count; i++)
            x[i] = (float)(nibble(codes, col + i) - 8);
    else
        for (size_t i = 0; i < count; i++)
            x[i] = (float)assay_fp4_levels[nibble(codes, col + i)] * 0.5f;
    return 0;
}

static int subtract_zeros(float *x, struct assay_decoding *job, size_t first, size_t count)
{
    const struct assay_encoding *encoding = job->encoding;
    const struct assay_stored *stored = encoding->zeros;
    const size_t row = first / encoding->cols, col = first % encoding->cols,
                 own = row % encoding->rows, down = row / encoding->rows * stored->rows + own / 8;
    const uint8_t *zeros = fetch(&job->zeros, job, stored, down * stored->cols, stored->cols);
    if (!zeros)
        return -1;
    for (size_t i = 0; i < count; i++)
        x[i] -= (float)(nibble(zeros, (col + i) / encoding->tile[1] * 8 + own % 8) - 8);
    return 0;
}

static int apply_scales(float *x, struct assay_decoding *job, size_t first, size_t count)
{
    const struct assay_encoding *encoding = job->encoding;
    const size_t col = first % encoding->cols, width = encoding->tile[1];
    const uint8_t *scales = fetch_scales(job, first / encoding->cols);
    if (!scales)
        return -1;
    for (size_t i = 0, end; i < count; i = end) {
        const size_t across = (col + i) / width;
        const float scale = scale_at(encoding, scales, across);
        end = assay_min((across + 1) * width - col, count);
        for (size_t j = i; j < end; j++)
            x[j] = x[j] * scale * encoding->gain;
    }
    return 0;
}

static int decode_floats(float *x, struct assay_decoding *job, size_t first, size_t count)
{
    const uint8_t *bytes = fetch(&job->codes, job, job->stored, first, count);
    if (!bytes)
        return -1;
    if (job->stored->type) {
        job->stored->type->decode(x, bytes, count);
        return 0;
    }
    for (size_t i = 0; i < count; i++) {
        double wide;
        memcpy(&wide, bytes + i * sizeof wide, sizeof wide);
        x[i] = (float)wide;
    }
    return 0;
}

float *assay_decode_stored(struct assay_decoding *job, size_t first, size_t count)
{
    if (assay_buffer_resize(&job->floats, count * sizeof(float), job->err) != 0)
        return NULL;
    float *x = (float *)job->floats.data;
    if (job->encoding->codes == ASSAY_PLAIN_FLOATS)
        return decode_floats(x, job, first, count) == 0 ? x : NULL;
    if (decode_codes(x, job, first, count) != 0 ||
        (job->encoding->zeros && subtract_zeros(x, job, first, count) != 0) ||
        apply_scales(x, job, first, count) != 0)
        return NULL;
    return x;
}

/* Q4_0's scales are F16. NVFP4's have no sign, and GGUF reads their NaN as 0. */
static bool keeps_scales(const struct assay_encoding *encoding, const uint8_t *scales, size_t count)
{
    if (encoding->codes == ASSAY_NVFP4_CODES) {
        for (size_t i = 0; i < count; i++)
            if (scales[i] >= 127)
                return false;
        return true;
    }
    float exact[SCALES_AT_ONCE], rounded[SCALES_AT_ONCE];
    uint16_t halves[SCALES_AT_ONCE];
    encoding->scales->type->decode(exact, scales, count);
    assay_types[ASSAY_F16].round(halves, exact, count);
    assay_types[ASSAY_F16].decode(rounded, halves, count);
    return memcmp(exact, rounded, count * sizeof *exact) == 0;
}

/* The type that has the same codes and blocks, or NULL. */
static const struct assay_type *matching_type(const struct assay_encoding *encoding)
{
    if (encoding->codes == ASSAY_MXFP4_CODES)
        return &assay_types[ASSAY_MXFP4];
    if (encoding->codes == ASSAY_NVFP4_CODES)
        return &assay_types[ASSAY_NVFP4];
    if (encoding->codes == ASSAY_FP8_CODES && encoding->tile[0] == encoding->rows &&
        encoding->tile[1] == encoding->cols)
        return &assay_types[ASSAY_F8_E4M3];
    if (encoding->codes == ASSAY_INT4_CODES && !encoding->zeros && encoding->tile[1] % 32 == 0)
        return &assay_types[ASSAY_Q4_0];
    return NULL;
}

int assay_find_lossless_type(const struct assay_type **type, struct assay_decoding *job)
{
    const struct assay_encoding *encoding = job->encoding;
    const struct assay_type *match = matching_type(encoding);
    *type = NULL;
    if (!match || encoding->cols % match->block_weights != 0)
        return 0;
    const struct assay_stored *stored = encoding->scales;
    const bool certain = match->id == ASSAY_MXFP4 || match->id == ASSAY_F8_E4M3 ||
                         stored->type == &assay_types[ASSAY_F16];
    for (size_t first = 0; !certain && first < stored->values; first += SCALES_AT_ONCE) {
        const size_t count = assay_min(SCALES_AT_ONCE, stored->values - first);
        const uint8_t *scales = fetch(&job->scales, job, stored, first, count);
        if (!scales)
            return -1;
        if (!keeps_scales(encoding, scales, count))
            return 0;
    }
    *type = match;
    return 0;
}

int assay_repacked_scale(float *scale, struct assay_decoding *job, size_t row)
{
    *scale = job->encoding->gain;
    if (job->encoding->codes != ASSAY_FP8_CODES)
        return 0;
    const uint8_t *scales = fetch_scales(job, row);
    if (!scales)
        return -1;
    *scale = scale_at(job->encoding, scales, 0);
    return 0;
}

static int repack_fp8_row(uint8_t *out, struct assay_decoding *job, size_t row, const size_t *order)
{
    const size_t cols = job->encoding->cols;
    const uint8_t *codes = fetch(&job->codes, job, job->stored, row * cols, cols);
    if (!codes)
        return -1;
    for (size_t c = 0; c < cols; c++)
        out[c] = codes[order[c]];
    return 0;
}

/* Of `count` codes under one scale, GGUF's byte j has codes j and j + count / 2. */
static void interleave(uint8_t *out, const uint8_t *codes, size_t count)
{
    for (size_t j = 0; j < count / 2; j++)
        out[j] = (uint8_t)(nibble(codes, j) | nibble(codes, j + count / 2) << 4);
}

/* In all three types of 4 bits, a block is its scales and then its codes. */
int assay_repack_row(uint8_t *out, const struct assay_type *type, struct assay_decoding *job,
                     size_t row, const size_t *order)
{
    const struct assay_encoding *encoding = job->encoding;
    if (type->id == ASSAY_F8_E4M3)
        return repack_fp8_row(out, job, row, order);
    const uint8_t *scales = fetch_scales(job, row), *codes = fetch_nibbles(job, row);
    if (!scales || !codes)
        return -1;
    const size_t size = type->block_weights, scale_bytes = type->block_bytes - size / 2,
                 sub_block = assay_min(size, encoding->tile[1]);
    for (size_t b = 0; b < encoding->cols / size; b++, out += type->block_bytes) {
        const size_t col = order[b] * size, across = col / encoding->tile[1];
        if (type->id == ASSAY_Q4_0) {
            const float scale = scale_at(encoding, scales, across);
            assay_types[ASSAY_F16].round(out, &scale, 1);
        } else {
            memcpy(out, scales + across, scale_bytes);
        }
        for (size_t at = 0; at < size; at += sub_block)
            interleave(out + scale_bytes + at / 2, codes + (col + at) / 2, sub_block);
    }
    return 0;
}
