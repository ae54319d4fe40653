#include "quantize/feedback/draft.h"

#include "base/output.h"

struct draft {
    const struct assay_source *original;
    struct assay_input file;
    const struct assay_type *types[];
};

/* A tensor's `origin` says whether it is shown encoded. */
static int read_rows(const struct assay_source *source, const struct assay_tensor *tensor,
                     void *out, size_t first_row, size_t rows, struct assay_error *err)
{
    const struct draft *draft = source->state;
    const struct assay_source *original = draft->original;
    return tensor->origin
               ? assay_input_read(&draft->file, out, tensor->offset + first_row * tensor->row_bytes,
                                  rows * tensor->row_bytes, err)
               : original->read(original, &original->tensors[tensor - source->tensors], out,
                                first_row, rows, err);
}

static void release(void *state)
{
    assay_input_close(&((struct draft *)state)->file);
}

struct assay_source *assay_draft_open(const struct assay_source *original,
                                      const struct assay_type *const *types, const char *folder,
                                      struct assay_error *err)
{
    struct assay_source *source = assay_source_create(
        original->name, sizeof(struct draft) + original->tensor_count * sizeof(struct assay_type *),
        err);
    if (!source)
        return NULL;
    struct draft *draft = source->state;
    draft->original = original;
    source->read = read_rows;
    source->release = release;
    assay_keys_copy(&source->keys, &original->keys);
    uint64_t bytes = 0;
    int status = 0;
    for (size_t i = 0; i < original->tensor_count && status == 0; i++) {
        struct assay_tensor tensor = original->tensors[i];
        draft->types[i] = types[i];
        tensor.origin = false;
        tensor.offset = bytes;
        bytes += types[i] ? assay_row_bytes(types[i], tensor.rows * tensor.cols) : 0;
        status = assay_source_add(source, &tensor, err);
    }
    if (status == 0 && assay_source_seal(source, err) == 0 &&
        assay_scratch_file_open(&draft->file, folder, NULL, bytes, err) == 0)
        return source;
    assay_source_close(source);
    return NULL;
}

const struct assay_type *assay_draft_type(const struct assay_source *draft, size_t index)
{
    return ((const struct draft *)draft->state)->types[index];
}

int assay_draft_write(const struct assay_source *draft, size_t index, const void *bytes,
                      size_t first_row, size_t rows, struct assay_error *err)
{
    const struct assay_tensor *tensor = &draft->tensors[index];
    const size_t row_bytes = assay_row_bytes(assay_draft_type(draft, index), tensor->cols);
    return assay_scratch_file_write(&((const struct draft *)draft->state)->file,
                                    tensor->offset + first_row * row_bytes, bytes, rows * row_bytes,
                                    err);
}

void assay_draft_show(struct assay_source *draft, size_t index, bool encoded)
{
    const struct draft *state = draft->state;
    struct assay_tensor *tensor = &draft->tensors[index];
    tensor->origin = encoded && state->types[index];
    tensor->type = tensor->origin ? state->types[index] : state->original->tensors[index].type;
    tensor->row_bytes = assay_row_bytes(tensor->type, tensor->cols);
    tensor->bytes = tensor->rows * tensor->row_bytes;
}
