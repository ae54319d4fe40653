#include "models/hf/rows.h"

#include "models/hf/decoding.h"

struct reading {
    const struct assay_conversion *how;
    const struct assay_config *config;
    struct assay_decoding decoding;
    struct assay_error *err;
};

static size_t stored_row(const struct reading *job, size_t row)
{
    return job->how->transform.row ? job->how->transform.row(&job->config->hparams, row) : row;
}

static size_t stored_col(const struct reading *job, size_t col)
{
    return job->how->transform.col ? job->how->transform.col(&job->config->hparams, col) : col;
}

/* Values of one stored row, from number `first` of the tensor on. NULL on failure. */
static const float *fetch_floats(struct reading *job, size_t first, size_t count)
{
    float *x = assay_decode_stored(&job->decoding, first, count);
    if (x && job->how->update)
        assay_lora_apply(x, job->how->update, first, count);
    return x;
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
            out[c] = x[stored_col(job, c)];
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
    const size_t per_value = assay_weights_per_value(job->how->encoding.codes),
                 cols = job->how->cols, width = stored->cols * per_value,
                 each = stored->values * per_value / job->how->matrices;
    for (size_t r = first, end; r < first + count; r = end) {
        const size_t start = stored_row(job, r), matrix = start / width;
        for (end = r; end < first + count && stored_row(job, end) / width == matrix;)
            end++;
        for (size_t c = 0; c < cols; c++) {
            const float *x = fetch_floats(job, matrix * each + c * width + start % width,
                                          stored_row(job, end - 1) + 1 - start);
            if (!x)
                return -1;
            for (size_t own = r; own < end; own++)
                out[(own - first) * cols + c] = x[stored_row(job, own) - start];
        }
    }
    return 0;
}

static int repack(uint8_t *out, const struct assay_type *type, struct reading *job, size_t first,
                  size_t count)
{
    const size_t size = type->block_weights, blocks = job->how->cols / size;
    size_t *order = assay_alloc(blocks, sizeof *order, job->err);
    if (!order)
        return -1;
    for (size_t b = 0; b < blocks; b++)
        order[b] = stored_col(job, b * size) / size;
    int status = 0;
    for (size_t r = 0; r < count && status == 0; r++)
        status = assay_repack_row(out + r * blocks * type->block_bytes, type, &job->decoding,
                                  stored_row(job, first + r), order);
    free(order);
    return status;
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
        if (assay_safetensors_read(job->decoding.files, job->how->stored, out + r * row_bytes,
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

static struct reading start_reading(const struct assay_conversion *how,
                                    const struct assay_safetensors *files,
                                    const struct assay_config *config, struct assay_error *err)
{
    return (struct reading){
        how,
        config,
        {.files = files, .stored = how->stored, .encoding = &how->encoding, .err = err},
        err};
}

/* Whether the columns move only in whole blocks of `size`. */
static bool keeps_blocks(const struct reading *job, size_t size)
{
    for (size_t c = 0; job->how->transform.col && c < job->how->cols; c++)
        if (stored_col(job, c) != stored_col(job, c - c % size) / size * size + c % size)
            return false;
    return true;
}

int assay_find_repacked_type(const struct assay_type **type, const struct assay_conversion *how,
                             const struct assay_safetensors *files,
                             const struct assay_config *config, struct assay_error *err)
{
    *type = NULL;
    if (how->update || how->transform.transposed || how->transform.value || how->gain != 1)
        return 0;
    struct reading job = start_reading(how, files, config, err);
    const int status = assay_find_lossless_type(type, &job.decoding);
    if (*type && !keeps_blocks(&job, (*type)->block_weights))
        *type = NULL;
    assay_decoding_free(&job.decoding);
    return status;
}

int assay_find_repacked_scales(float *scales, const struct assay_conversion *how, size_t rows,
                               const struct assay_safetensors *files,
                               const struct assay_config *config, struct assay_error *err)
{
    struct reading job = start_reading(how, files, config, err);
    int status = 0;
    for (size_t m = 0; m < how->matrices && status == 0; m++)
        status = assay_repacked_scale(&scales[m], &job.decoding, stored_row(&job, m * rows));
    assay_decoding_free(&job.decoding);
    return status;
}

int assay_convert_rows(void *out, const struct assay_type *type, const struct assay_conversion *how,
                       size_t first, size_t count, const struct assay_safetensors *files,
                       const struct assay_config *config, struct assay_error *err)
{
    const struct assay_transform *transform = &how->transform;
    struct reading job = start_reading(how, files, config, err);
    const bool same = type == how->stored->type && !transform->transposed && !transform->col &&
                      !transform->value && how->gain == 1 && !how->update;
    int status;
    if (assay_holds_codes(type))
        status = repack(out, type, &job, first, count);
    else if (same)
        status = copy_rows(out, &job, first, count);
    else if (type->id == ASSAY_F32)
        status = read_floats(out, &job, first, count);
    else
        status = read_and_round(out, type, &job, first, count);
    assay_decoding_free(&job.decoding);
    return status;
}
