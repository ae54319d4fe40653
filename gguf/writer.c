#include "gguf/writer.h"

#include <string.h>

#include "base/output.h"
#include "base/parallel.h"
#include "base/progress.h"

enum {
    ALIGNMENT = 32,
    SLAB_WEIGHTS = 1 << 20,
};

struct slab {
    const struct assay_tensor *tensor;
    size_t first_row, rows;
    uint64_t offset;
};

struct job {
    const struct assay_source *source;
    const struct slab *slabs;
    struct assay_output *output;
    struct assay_progress progress;
};

static void append_number(struct assay_buffer *out, uint64_t value, size_t size)
{
    assay_buffer_append(out, &value, size);
}

/* Builds the header, and returns the size of the file. */
static uint64_t lay_out(struct assay_buffer *header, const struct assay_source *source)
{
    const struct assay_key *alignment = assay_keys_find(&source->keys, "general.alignment");
    assay_buffer_puts(header, "GGUF");
    append_number(header, 3, 4);
    append_number(header, source->tensor_count, 8);
    append_number(header, source->keys.count - (alignment != NULL), 8);
    for (size_t i = 0; i < source->keys.count; i++) {
        const struct assay_key *key = &source->keys.items[i];
        if (key == alignment) /* llama.cpp's tools are only sound with the default */
            continue;
        assay_append_gguf_string(header, assay_string_of(key->name));
        if (key->is_array)
            append_number(header, ASSAY_VALUE_ARRAY, 4);
        append_number(header, key->type, 4);
        if (key->is_array)
            append_number(header, key->count, 8);
        assay_buffer_append(header, key->bytes.data, key->bytes.size);
    }
    uint64_t offset = 0;
    for (size_t i = 0; i < source->tensor_count; i++) {
        const struct assay_tensor *tensor = &source->tensors[i];
        assay_append_gguf_string(header, assay_string_of(tensor->name));
        append_number(header, tensor->dims, 4);
        for (size_t d = 0; d < tensor->dims; d++)
            append_number(header, tensor->ne[d], 8);
        append_number(header, tensor->type->id, 4);
        append_number(header, offset, 8);
        offset += assay_round_up(tensor->bytes, ALIGNMENT);
    }
    return assay_round_up(header->size, ALIGNMENT) + offset;
}

uint64_t assay_gguf_size(const struct assay_source *source)
{
    struct assay_buffer header = {0};
    uint64_t size = lay_out(&header, source);
    assay_buffer_free(&header);
    return size;
}

/* Lists the slabs of data that starts at `offset`, and returns the size of the largest. */
static size_t cut_slabs(struct assay_buffer *slabs, const struct assay_source *source,
                        uint64_t offset)
{
    size_t largest = 0;
    for (size_t i = 0; i < source->tensor_count; i++) {
        const struct assay_tensor *tensor = &source->tensors[i];
        size_t step = assay_ceil_div(SLAB_WEIGHTS, tensor->cols);
        for (size_t row = 0; row < tensor->rows; row += step) {
            struct slab slab = {tensor, row, assay_min(step, tensor->rows - row),
                                offset + row * tensor->row_bytes};
            assay_buffer_append(slabs, &slab, sizeof slab);
            largest = assay_max(largest, slab.rows * tensor->row_bytes);
        }
        offset += assay_round_up(tensor->bytes, ALIGNMENT);
    }
    return largest;
}

static int write_slab(void *context, size_t index, void *bytes, struct assay_error *err)
{
    struct job *job = context;
    const struct slab *slab = &job->slabs[index];
    if (job->source->read(job->source, slab->tensor, bytes, slab->first_row, slab->rows, err) != 0)
        return -1;
    assay_progress_add(&job->progress, (double)(slab->rows * slab->tensor->cols));
    return assay_output_write(job->output, slab->offset, bytes,
                              slab->rows * slab->tensor->row_bytes, err);
}

int assay_gguf_write(const struct assay_source *source, const char *path, bool replace,
                     struct assay_error *err)
{
    int status = -1;
    struct assay_buffer header = {0}, slabs = {0};
    struct job job = {.source = source};
    uint64_t size = lay_out(&header, source);
    size_t largest = cut_slabs(&slabs, source, assay_round_up(header.size, ALIGNMENT));
    if (assay_buffer_check(&header, err) != 0 || assay_buffer_check(&slabs, err) != 0 ||
        assay_source_protect(source, path, err) != 0)
        goto done;
    job.slabs = (const struct slab *)slabs.data;
    job.output = assay_output_open(path, replace, err);
    if (!job.output || assay_output_resize(job.output, size, err) != 0 ||
        assay_output_write(job.output, 0, header.data, header.size, err) != 0)
        goto done;

    assay_progress_start(&job.progress, (double)assay_source_weights(source), "writing %s",
                         assay_base_name(path));
    status = assay_parallel(write_slab, &job, slabs.size / sizeof(struct slab), largest, err);
    assay_progress_end(&job.progress);
    if (status == 0)
        status = assay_output_commit(job.output, err);
done:
    assay_output_close(job.output);
    assay_buffer_free(&slabs);
    assay_buffer_free(&header);
    return status;
}
