/* Copies of the device's tensors on the host. */
#ifndef ASSAY_PROBE_MEMORY_H
#define ASSAY_PROBE_MEMORY_H

#include "probe/ggml.h"

struct probe_copy {
    struct ggml_tensor *tensor;
    char *data;  /* all the bytes that it spans */
    size_t node; /* for an output: the node that wrote it */
};

/* Start from {0}. A root that is not here is sought in `earlier`. */
struct probe_memory {
    struct probe_copy *copies;
    size_t count;
    const struct probe_memory *earlier;
};

/* Does not look in `earlier`. NULL if absent. */
struct probe_copy *probe_find_copy(const struct probe_memory *memory,
                                   const struct ggml_tensor *tensor);

/* Takes over `data`, which replaces any that the tensor had here. */
struct probe_copy *probe_keep(struct probe_memory *memory, struct ggml_tensor *tensor, char *data);

/* New memory with what the device has. */
char *probe_download(const struct ggml_tensor *tensor);
void probe_upload_all(const struct probe_memory *memory);
void probe_memory_free(struct probe_memory *memory);

/* A tensor or a view, in the copy of its root or else in a known weight. It has no data if there is
 * neither, or if `tensor` is NULL. */
struct probe_tensor probe_look_up(const struct probe_memory *memory,
                                  const struct ggml_tensor *tensor);

/* The same view in `data`, another version of its root. */
struct probe_tensor probe_view_in(const struct ggml_tensor *tensor, char *data);

/* New memory with the bytes that `root` has in `memory`; or with zeros. */
char *probe_duplicate(const struct probe_memory *memory, const struct ggml_tensor *root);

#endif
