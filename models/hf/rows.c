#include "models/hf/rows.h"

#include <math.h>
#include <string.h>

enum {
    MX_WEIGHTS = 32,
    MX_CODE_BYTES = MX_WEIGHTS / 2,
};

struct reading {
    const struct assay_conversion *how;
    const struct assay_safetensors *files;
    const struct assay_config *config;
    struct assay_buffer bytes, floats;
    struct assay_error *err;
};

static size_t stored_row(const struct reading *job, size_t row)
{
    return job->how->transform.row ? job->how->transform.row(&job->config->hparams, row) : row;
}

/* `count` values from number `first` on, as they are stored. NULL on failure. */
static const uint8_t *fetch(struct reading *job, const struct assay_stored *stored, size_t first,
                            size_t count)
{
    const size_t size = stored->value_bytes;
    if (assay_buffer_resize(&job->bytes, count * size, job->err) != 0 ||
        assay_safetensors_read(job->files, stored, job->bytes.data, first * size, count * size,
                               job->err) != 0)
        return NULL;
    return (const uint8_t *)job->bytes.data;
}

/* E4M3: 4 bits of exponent and 3 of mantissa, with no infinities. */
static float from_fp8(uint8_t code)
{
    const int exponent = code >> 3 & 15, mantissa = code & 7;
    float size = (float)mantissa * 0x1p-9f;
    if ((code & 127) == 127)
        size = NAN;
    else if (exponent)
        size = (float)((8 + mantissa) << exponent) * 0x1p-10f;
    return code & 128 ? -size : size;
}

/* For values from column `col` on, in one stored row. */
static int apply_scales(float *x, struct reading *job, size_t row, size_t col, size_t count)
{
    const struct assay_stored *stored = job->how->stored, *scales = job->how->scales;
    const size_t *tile = job->config->tile,
                 down = row / stored->rows * scales->rows + row % stored->rows / tile[0];
    const uint8_t *bytes = fetch(job, scales, down * scales->cols, scales->cols);
    if (!bytes)
        return -1;
    for (size_t i = 0, end; i < count; i = end) {
        const size_t across = (col + i) / tile[1];
        float scale;
        scales->type->decode(&scale, bytes + across * scales->type->block_bytes, 1);
        end = assay_min((across + 1) * tile[1] - col, count);
        for (size_t j = i; j < end; j++)
            x[j] *= scale;
    }
    return 0;
}

/* Values of one stored row, from number `first` of the tensor on. NULL on failure. */
static const float *fetch_floats(struct reading *job, size_t first, size_t count)
{
    const struct assay_stored *stored = job->how->stored;
    const uint8_t *bytes = fetch(job, stored, first, count);
    if (!bytes || assay_buffer_resize(&job->floats, count * sizeof(float), job->err) != 0)
        return NULL;
    float *x = (float *)job->floats.data;
    if (stored->type) {
        stored->type->decode(x, bytes, count);
        return x;
    }
    if (stored->is_double) {
        for (size_t i = 0; i < count; i++) {
            double wide;
            memcpy(&wide, bytes + i * sizeof wide, sizeof wide);
            x[i] = (float)wide;
        }
        return x;
    }
    for (size_t i = 0; i < count; i++)
        x[i] = from_fp8(bytes[i]);
    return apply_scales(x, job, first / stored->cols, first % stored->cols, count) == 0 ? x : NULL;
}

static int read_straight(float *out, struct reading *job, size_t first, size_t count)
{
    const struct assay_transform *transform = &job->how->transform;
    const size_t cols = job->how->cols;
    for (size_t r = first; r < first + count; r++, out += cols) {
        const float *x = fetch_floats(job, stored_row(job, r) * cols, cols);
        if (!x)
            return -1;
        for (size_t c = 0; c < cols; c++) {
            out[c] = x[transform->col ? transform->col(&job->config->hparams, c) : c];
            if (transform->value)
                out[c] = transform->value(out[c]);
            out[c] *= job->how->gain;
        }
    }
    return 0;
}

/* Rows of the result are columns of a stored matrix. Each stored row is read once, in part. */
static int read_transposed(float *out, struct reading *job, size_t first, size_t count)
{
    const struct assay_stored *stored = job->how->stored;
    const size_t cols = job->how->cols, each = stored->values / job->how->matrices;
    for (size_t r = first, end; r < first + count; r = end) {
        const size_t start = stored_row(job, r), matrix = start / stored->cols;
        for (end = r; end < first + count && stored_row(job, end) / stored->cols == matrix;)
            end++;
        for (size_t c = 0; c < cols; c++) {
            const float *x =
                fetch_floats(job, matrix * each + c * stored->cols + start % stored->cols,
                             stored_row(job, end - 1) + 1 - start);
            if (!x)
                return -1;
            for (size_t own = r; own < end; own++)
                out[(own - first) * cols + c] = x[stored_row(job, own) - start];
        }
    }
    return 0;
}

/* A stored byte has two neighbouring codes; GGUF's has codes j and j + 16, after the scale. */
static int repack(uint8_t *out, struct reading *job, size_t first, size_t count)
{
    const size_t blocks = job->how->cols / MX_WEIGHTS, size = 1 + MX_CODE_BYTES;
    for (size_t r = first; r < first + count; r++, out += blocks * size) {
        const size_t at = stored_row(job, r) * blocks;
        const uint8_t *bytes = fetch(job, job->how->scales, at, blocks);
        if (!bytes)
            return -1;
        for (size_t b = 0; b < blocks; b++)
            out[b * size] = bytes[b];
        bytes = fetch(job, job->how->stored, at * MX_CODE_BYTES, blocks * MX_CODE_BYTES);
        if (!bytes)
            return -1;
        for (size_t b = 0; b < blocks; b++, bytes += MX_CODE_BYTES)
            for (size_t j = 0; j < MX_CODE_BYTES; j++)
                out[b * size + 1 + j] = (uint8_t)((bytes[j / 2] >> j % 2 * 4 & 15) |
                                                  (bytes[8 + j / 2] >> j % 2 * 4 & 15) << 4);
    }
    return 0;
}

/* Rows that lie end to end are read together. */
static int copy_rows(char *out, const struct reading *job, size_t first, size_t count)
{
    const size_t row_bytes = assay_row_bytes(job->how->stored->type, job->how->cols);
    for (size_t r = 0, stretch; r < count; r += stretch) {
        const size_t start = stored_row(job, first + r);
        for (stretch = 1;
             r + stretch < count && stored_row(job, first + r + stretch) == start + stretch;)
            stretch++;
        if (assay_safetensors_read(job->files, job->how->stored, out + r * row_bytes,
                                   start * row_bytes, stretch * row_bytes, job->err) != 0)
            return -1;
    }
    return 0;
}

static int read_floats(float *out, struct reading *job, size_t first, size_t count)
{
    if (job->how->transform.transposed)
        return read_transposed(out, job, first, count);
    return read_straight(out, job, first, count);
}

static int read_and_round(void *out, const struct assay_type *type, struct reading *job,
                          size_t first, size_t count)
{
    float *values = assay_alloc(count * job->how->cols, sizeof *values, job->err);
    if (!values)
        return -1;
    const int status = read_floats(values, job, first, count);
    if (status == 0)
        type->round(out, values, count * job->how->cols);
    free(values);
    return status;
}

int assay_convert_rows(void *out, const struct assay_type *type, const struct assay_conversion *how,
                       size_t first, size_t count, const struct assay_safetensors *files,
                       const struct assay_config *config, struct assay_error *err)
{
    const struct assay_transform *transform = &how->transform;
    struct reading job = {.how = how, .files = files, .config = config, .err = err};
    const bool same = type == how->stored->type && !transform->transposed && !transform->col &&
                      !transform->value && how->gain == 1;
    int status;
    if (how->packed)
        status = repack(out, &job, first, count);
    else if (same)
        status = copy_rows(out, &job, first, count);
    else if (type->id == ASSAY_F32)
        status = read_floats(out, &job, first, count);
    else
        status = read_and_round(out, type, &job, first, count);
    assay_buffer_free(&job.bytes);
    assay_buffer_free(&job.floats);
    return status;
}
