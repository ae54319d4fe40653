#include "probe/memory.h"

#include <string.h>

#include "probe/support.h"
#include "probe/weights.h"

struct probe_copy *probe_find_copy(const struct probe_memory *memory,
                                   const struct ggml_tensor *tensor)
{
    for (size_t i = 0; i < memory->count; i++)
        if (memory->copies[i].tensor == tensor)
            return &memory->copies[i];
    return NULL;
}

struct probe_copy *probe_keep(struct probe_memory *memory, struct ggml_tensor *tensor, char *data)
{
    struct probe_copy *copy = probe_find_copy(memory, tensor);
    if (copy) {
        free(copy->data);
    } else {
        memory->copies = probe_grow(memory->copies, memory->count, sizeof *memory->copies);
        copy = &memory->copies[memory->count++];
    }
    *copy = (struct probe_copy){tensor, data, 0};
    return copy;
}

char *probe_download(const struct ggml_tensor *tensor)
{
    char *data = probe_alloc_bytes(ggml.nbytes(tensor));
    ggml.backend_tensor_get(tensor, data, 0, ggml.nbytes(tensor));
    return data;
}

void probe_upload_all(const struct probe_memory *memory)
{
    for (const struct probe_copy *at = memory->copies; at < memory->copies + memory->count; at++)
        if (!probe_is_weight(at->tensor))
            ggml.backend_tensor_set(at->tensor, at->data, 0, ggml.nbytes(at->tensor));
}

void probe_memory_free(struct probe_memory *memory)
{
    for (size_t i = 0; i < memory->count; i++)
        free(memory->copies[i].data);
    free(memory->copies);
    *memory = (struct probe_memory){0};
}

static char *root_data(const struct probe_memory *memory, const struct ggml_tensor *root)
{
    for (; memory; memory = memory->earlier) {
        const struct probe_copy *copy = probe_find_copy(memory, root);
        if (copy)
            return copy->data;
    }
    return probe_is_weight(root) ? probe_weight_data(root) : NULL;
}

struct probe_tensor probe_view_in(const struct ggml_tensor *tensor, char *data)
{
    const struct ggml_storage *storage = probe_storage(tensor);
    return probe_on_host(tensor, data && storage->root ? data + storage->offset : data);
}

struct probe_tensor probe_look_up(const struct probe_memory *memory,
                                  const struct ggml_tensor *tensor)
{
    if (!tensor)
        return (struct probe_tensor){0};
    return probe_view_in(tensor, root_data(memory, probe_root(tensor)));
}

char *probe_duplicate(const struct probe_memory *memory, const struct ggml_tensor *root)
{
    const char *data = root_data(memory, root);
    char *copy = probe_alloc_bytes(ggml.nbytes(root));
    if (data)
        memcpy(copy, data, ggml.nbytes(root));
    else
        memset(copy, 0, ggml.nbytes(root));
    return copy;
}
