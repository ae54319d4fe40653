#include "gguf/writer.h"

#include "base/output.h"
#include "base/parallel.h"
#include "base/progress.h"

enum {
    SLAB_WEIGHTS = 1 << 20
};

struct slab {
    const struct assay_tensor *tensor;
    size_t first_row, rows;
    struct assay_output *output;
    uint64_t offset;
};

struct job {
    const struct assay_source *source;
    struct assay_buffer slabs;
    size_t largest; /* slab, in bytes */
    struct assay_progress progress;
};

int assay_gguf_check(const struct assay_parts *parts, bool replace, struct assay_error *err)
{
    for (size_t i = 0; i < parts->count; i++)
        if (assay_source_protect(parts->source, parts->items[i].path, err) != 0 ||
            assay_output_check(parts->items[i].path, replace, err) != 0)
            return -1;
    return 0;
}

/* Writes the part's header, and lists the slabs of its data. */
static int start_part(struct job *job, const struct assay_file_part *part,
                      struct assay_output *output, struct assay_error *err)
{
    uint64_t offset = assay_round_up(part->header.size, ASSAY_GGUF_ALIGNMENT);
    for (size_t i = part->first; i < part->first + part->count; i++) {
        const struct assay_tensor *tensor = &job->source->tensors[i];
        size_t step = assay_max(assay_max(SLAB_WEIGHTS, tensor->best_read) / tensor->cols, 1);
        for (size_t row = 0; row < tensor->rows; row += step) {
            struct slab slab = {tensor, row, assay_min(step, tensor->rows - row), output,
                                offset + row * tensor->row_bytes};
            assay_buffer_append(&job->slabs, &slab, sizeof slab);
            job->largest = assay_max(job->largest, slab.rows * tensor->row_bytes);
        }
        offset += assay_round_up(tensor->bytes, ASSAY_GGUF_ALIGNMENT);
    }
    if (assay_buffer_check(&job->slabs, err) != 0 ||
        assay_output_resize(output, part->bytes, err) != 0)
        return -1;
    return assay_output_write(output, 0, part->header.data, part->header.size, err);
}

static int write_slab(void *context, size_t index, void *bytes, struct assay_error *err)
{
    struct job *job = context;
    const struct slab *slab = (const struct slab *)job->slabs.data + index;
    if (job->source->read(job->source, slab->tensor, bytes, slab->first_row, slab->rows, err) != 0)
        return -1;
    assay_progress_add(&job->progress, (double)(slab->rows * slab->tensor->cols));
    return assay_output_write(slab->output, slab->offset, bytes,
                              slab->rows * slab->tensor->row_bytes, err);
}

int assay_gguf_write_parts(const struct assay_parts *parts, bool replace, struct assay_error *err)
{
    if (parts->count == 0)
        return 0;
    struct job job = {.source = parts->source};
    struct assay_output **outputs = assay_alloc(parts->count, sizeof(struct assay_output *), err);
    int status = outputs ? assay_gguf_check(parts, replace, err) : -1;
    for (size_t i = 0; i < parts->count && status == 0; i++) {
        outputs[i] = assay_output_open(parts->items[i].path, replace, err);
        status = outputs[i] && assay_output_room(outputs[i], parts->bytes, err) == 0
                     ? start_part(&job, &parts->items[i], outputs[i], err)
                     : -1;
    }
    if (status == 0) {
        assay_progress_start(&job.progress, (double)assay_source_weights(job.source), "writing %s",
                             assay_base_name(parts->items[0].path));
        status = assay_parallel(write_slab, &job, job.slabs.size / sizeof(struct slab), job.largest,
                                err);
        assay_progress_end(&job.progress);
    }
    /* The first part, by which the others are found, appears last. */
    for (size_t i = parts->count; outputs && i-- > 0;) {
        if (status == 0)
            status = assay_output_commit(outputs[i], err);
        assay_output_close(outputs[i]);
    }
    free((void *)outputs);
    assay_buffer_free(&job.slabs);
    return status;
}

int assay_gguf_write(const struct assay_source *source, const char *path, bool replace,
                     struct assay_error *err)
{
    struct assay_parts parts = {0};
    int status = assay_parts_lay_out(&parts, source, path, (struct assay_split){0}, err) != 0
                     ? -1
                     : assay_gguf_write_parts(&parts, replace, err);
    assay_parts_free(&parts);
    return status;
}
