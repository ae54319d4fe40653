#include "gguf/writer.h"

#include <string.h>

#include "base/output.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "base/replacing.h"
#include "gguf/reader.h"
#include "gguf/superseded.h"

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
    struct assay_output **outputs;
    struct assay_buffer slabs; /* of the parts that are open */
    size_t largest;            /* slab, in bytes */
    bool hollow;
    struct assay_progress progress;
};

/* Whether `real` is a later part of a model whose first part is there, and is not `our_first`. */
static bool belongs_elsewhere(const char *real, const char *our_first)
{
    char first[PATH_MAX], real_first[PATH_MAX];
    struct assay_part_name name;
    struct assay_error ignored;
    return assay_parse_part_path(&name, real) && name.index > 0 &&
           assay_part_path(first, name.prefix, 0, name.count, &ignored) == 0 &&
           assay_exists(first) && assay_real_path(real_first, first, &ignored) == 0 &&
           strcmp(real_first, our_first) != 0;
}

/* Parts that are links must not write over each other, or into the middle of another model. */
static int check_links(const struct assay_parts *parts, struct assay_error *err)
{
    char first[PATH_MAX], real[PATH_MAX];
    if (assay_real_path(first, parts->items[0].path, err) != 0)
        return -1;
    json_t *taken = json_object();
    int status = 0;
    for (size_t i = 0; i < parts->count && status == 0; i++) {
        const char *path = parts->items[i].path;
        if (assay_real_path(real, path, err) != 0)
            status = -1;
        else if (json_object_get(taken, real))
            status = assay_fail(err, "two parts would be written to %s", real);
        else if (belongs_elsewhere(real, first))
            status = assay_fail(err, "%s is a link to %s, a part of another model", path, real);
        else if (json_object_set_new_nocheck(taken, real, json_true()) != 0)
            status = assay_fail_machine(err, "out of memory");
    }
    json_decref(taken);
    return status;
}

int assay_gguf_protect(const struct assay_parts *parts, const struct assay_file_set *inputs,
                       struct assay_error *err)
{
    for (size_t i = 0; i < parts->count; i++)
        if (assay_file_set_has(inputs, parts->items[i].path))
            return assay_fail(err, "the output %s is also an input; choose another name",
                              parts->items[i].path);
    return 0;
}

int assay_gguf_check(const struct assay_parts *parts, bool replace, struct assay_error *err)
{
    struct assay_file_set inputs = {0};
    int status = -1;
    if (assay_file_set_add_all(&inputs, &parts->source->files, err) != 0 ||
        assay_gguf_protect(parts, &inputs, err) != 0)
        goto done;
    for (size_t i = 0; i < parts->count; i++)
        if (assay_output_check(parts->items[i].path, replace, err) != 0)
            goto done;
    if (parts->count > 1 && check_links(parts, err) != 0)
        goto done;
    status = assay_superseded_check(parts, replace, err);
done:
    assay_file_set_free(&inputs);
    return status;
}

/* Writes the part's header, and lists the slabs of its data. */
static int start_part(struct job *job, const struct assay_file_part *part,
                      struct assay_output *output, struct assay_error *err)
{
    uint64_t offset = assay_round_up(part->header.size, ASSAY_GGUF_ALIGNMENT);
    for (size_t i = part->first; !job->hollow && i < part->first + part->count; i++) {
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
    if (assay_check_cancel(err) != 0 ||
        job->source->read(job->source, slab->tensor, bytes, slab->first_row, slab->rows, err) != 0)
        return -1;
    assay_progress_add(&job->progress, (double)(slab->rows * slab->tensor->cols));
    return assay_output_write(slab->output, slab->offset, bytes,
                              slab->rows * slab->tensor->row_bytes, err);
}

static int write_slabs(struct job *job, struct assay_error *err)
{
    const size_t count = job->slabs.size / sizeof(struct slab);
    const int status = assay_parallel(write_slab, job, count, job->largest, err);
    job->slabs.size = 0;
    return status;
}

/* The first part asks for the room of all. */
static uint64_t room_for(const struct assay_parts *parts, size_t index)
{
    const uint64_t bytes = index == 0 ? parts->bytes : parts->items[index].bytes;
    return bytes - assay_min(bytes, parts->freed_bytes);
}

/* Opens as many parts as it may, writes them together, and goes on to the next. */
static int write_outputs(struct job *job, const struct assay_parts *parts, bool replace,
                         const struct stat *original, struct assay_error *err)
{
    struct assay_output **outputs = job->outputs;
    size_t oldest_open = 1; /* but for the first, which stays open */
    for (size_t i = 0; i < parts->count; i++) {
        const struct assay_file_part *part = &parts->items[i];
        outputs[i] = assay_output_open(part->path, replace, err);
        if (!outputs[i] || (original && assay_output_base_on(outputs[i], original, err) != 0) ||
            (!job->hollow && assay_output_room(outputs[i], room_for(parts, i), err) != 0) ||
            start_part(job, part, outputs[i], err) != 0)
            return -1;
        if (!assay_output_is_crowded(outputs[i]))
            continue;
        if (write_slabs(job, err) != 0)
            return -1;
        for (; oldest_open <= i; oldest_open++)
            if (assay_output_set_aside(outputs[oldest_open], outputs[0], err) != 0)
                return -1;
    }
    return write_slabs(job, err);
}

static int write_parts(const struct assay_parts *parts, bool replace, const struct stat *original,
                       bool hollow, struct assay_error *err)
{
    if (assay_gguf_check(parts, replace, err) != 0)
        return -1;
    struct job job = {.source = parts->source,
                      .hollow = hollow,
                      .outputs = assay_alloc(parts->count, sizeof(struct assay_output *), err)};
    if (!job.outputs)
        return -1;
    assay_progress_start(&job.progress, (double)assay_source_weights(job.source), "writing %s",
                         assay_base_name(parts->items[0].path));
    int status = write_outputs(&job, parts, replace, original, err);
    assay_progress_end(&job.progress);
    if (status == 0)
        status = assay_output_commit_set(job.outputs, parts->count, err);
    for (size_t i = parts->count; i-- > 0;)
        assay_output_close(job.outputs[i]);
    free((void *)job.outputs);
    assay_buffer_free(&job.slabs);
    if (status != 0)
        return -1;
    return assay_superseded_remove(parts, err);
}

int assay_gguf_write_parts(const struct assay_parts *parts, bool replace, struct assay_error *err)
{
    if (!parts->count)
        return 0;
    return write_parts(parts, replace, NULL, false, err);
}

int assay_gguf_write_hollow(const struct assay_parts *parts, bool replace, struct assay_error *err)
{
    return write_parts(parts, replace, NULL, true, err);
}

int assay_gguf_rewrite(const struct assay_parts *file, const struct stat *original,
                       struct assay_error *err)
{
    return write_parts(file, true, original, false, err);
}

int assay_gguf_write(const struct assay_source *source, const char *path, bool replace,
                     struct assay_error *err)
{
    struct assay_parts parts = {0};
    int status = assay_parts_lay_out(&parts, source, path, (struct assay_split){0}, err);
    if (status == 0)
        status = assay_gguf_write_parts(&parts, replace, err);
    assay_parts_free(&parts);
    return status;
}
