#include "quantize/gptq/partial_model.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/scratch_file.h"

/* Starts the file. */
struct header {
    uint64_t stamp[2], steps;
};

struct partial {
    struct header header; /* as it was found */
    bool named;
    bool drains, is_drained; /* reading punches holes; it has begun to */
    const struct assay_source *original;
    struct assay_input file;
    const struct assay_type *types[];
};

static int write_header(const struct partial *partial, size_t steps, struct assay_error *err)
{
    struct header header = partial->header;
    header.steps = steps;
    if (assay_scratch_file_write(&partial->file, 0, &header, sizeof header, err) != 0)
        return -1;
    return assay_scratch_file_flush(&partial->file, err);
}

/* No later process may take up a file that has holes. */
static int drain(struct partial *partial, uint64_t offset, size_t size, struct assay_error *err)
{
    int status = 0;
#pragma omp critical(assay_partial_drain)
    if (partial->named && !partial->is_drained) {
        status = write_header(partial, 0, err);
        partial->is_drained = status == 0;
    }
    if (status == 0)
        assay_punch_hole(&partial->file, offset, size);
    return status;
}

/* A tensor's `origin` says whether it is shown encoded. */
static int read_rows(const struct assay_source *source, const struct assay_tensor *tensor,
                     void *out, size_t first_row, size_t rows, struct assay_error *err)
{
    struct partial *partial = source->state;
    const struct assay_source *original = partial->original;
    if (!tensor->origin)
        return original->read(original, &original->tensors[tensor - source->tensors], out,
                              first_row, rows, err);
    const uint64_t offset = tensor->offset + first_row * tensor->row_bytes;
    const size_t size = rows * tensor->row_bytes;
    if (assay_input_read(&partial->file, out, offset, size, err) != 0)
        return -1;
    return partial->drains ? drain(partial, offset, size, err) : 0;
}

static void release(void *state)
{
    assay_input_close(&((struct partial *)state)->file);
}

/* A file that has lost its end starts afresh, as does one of another stamp. */
static int open_file(struct partial *partial, struct assay_partial_place place, uint64_t bytes,
                     struct assay_error *err)
{
    char path[PATH_MAX];
    struct stat before;
    partial->named = place.name != NULL;
    const bool whole = partial->named &&
                       assay_path(path, err, "%s/%s", place.folder, place.name) == 0 &&
                       stat(path, &before) == 0 && (uint64_t)before.st_size == bytes;
    if (assay_scratch_file_open(&partial->file, place.folder, place.name, bytes, err) != 0 ||
        assay_input_read(&partial->file, &partial->header, 0, sizeof partial->header, err) != 0)
        return -1;
    if (!partial->named ||
        (whole && memcmp(partial->header.stamp, place.stamp.words, sizeof place.stamp.words) == 0))
        return 0;
    partial->header = (struct header){{place.stamp.words[0], place.stamp.words[1]}, 0};
    return write_header(partial, 0, err);
}

size_t assay_partial_steps(const struct assay_source *partial)
{
    return ((const struct partial *)partial->state)->header.steps;
}

int assay_partial_keep(const struct assay_source *partial, size_t steps, struct assay_error *err)
{
    const struct partial *state = partial->state;
    if (!state->named || steps <= state->header.steps)
        return 0;
    if (assay_scratch_file_flush(&state->file, err) != 0)
        return -1;
    return write_header(state, steps, err);
}

struct assay_source *assay_partial_open(const struct assay_source *original,
                                        const struct assay_type *const *types,
                                        struct assay_partial_place place, struct assay_error *err)
{
    struct assay_source *source = assay_source_create(
        original->name,
        sizeof(struct partial) + original->tensor_count * sizeof(struct assay_type *), err);
    if (!source)
        return NULL;
    struct partial *partial = source->state;
    partial->original = original;
    source->read = read_rows;
    source->release = release;
    assay_keys_copy(&source->keys, &original->keys);
    uint64_t bytes = sizeof partial->header;
    for (size_t i = 0; i < original->tensor_count; i++) {
        struct assay_tensor tensor = original->tensors[i];
        partial->types[i] = types[i];
        tensor.origin = false;
        tensor.offset = bytes;
        assay_fingerprint_add_text(&place.stamp, types[i] ? types[i]->name : NULL);
        bytes += types[i] ? assay_row_bytes(types[i], tensor.rows * tensor.cols) : 0;
        if (assay_source_add(source, &tensor, err) != 0)
            goto failed;
    }
    if (assay_source_seal(source, err) != 0 || open_file(partial, place, bytes, err) != 0)
        goto failed;
    return source;
failed:
    assay_source_close(source);
    return NULL;
}

uint64_t assay_partial_drain(struct assay_source *partial, const char *folder)
{
    if (!partial || !assay_can_punch_holes(folder))
        return 0;
    struct partial *state = partial->state;
    state->drains = true;
    return state->file.size;
}

void assay_partial_discard(struct assay_source *partial)
{
    if (!partial)
        return;
    struct partial *state = partial->state;
    if (state->named)
        unlink(state->file.path);
    release(state);
}

const struct assay_type *assay_partial_type(const struct assay_source *partial, size_t index)
{
    return ((const struct partial *)partial->state)->types[index];
}

int assay_partial_descriptor(const struct assay_source *partial)
{
    return ((const struct partial *)partial->state)->file.fd;
}

int assay_partial_write(const struct assay_source *partial, size_t index, const void *bytes,
                        size_t first_row, size_t rows, struct assay_error *err)
{
    const struct assay_tensor *tensor = &partial->tensors[index];
    const size_t row_bytes = assay_row_bytes(assay_partial_type(partial, index), tensor->cols);
    return assay_scratch_file_write(&((const struct partial *)partial->state)->file,
                                    tensor->offset + first_row * row_bytes, bytes, rows * row_bytes,
                                    err);
}

void assay_partial_show(struct assay_source *partial, size_t index, bool encoded)
{
    const struct partial *state = partial->state;
    struct assay_tensor *tensor = &partial->tensors[index];
    tensor->origin = encoded && state->types[index];
    tensor->type = tensor->origin ? state->types[index] : state->original->tensors[index].type;
    tensor->row_bytes = assay_row_bytes(tensor->type, tensor->cols);
    tensor->bytes = tensor->rows * tensor->row_bytes;
}
