/* The layout of a source as files: which tensors each part holds, its name and its header. */
#ifndef ASSAY_GGUF_PARTS_H
#define ASSAY_GGUF_PARTS_H

#include "base/file.h"
#include "gguf/source.h"

enum {
    ASSAY_GGUF_ALIGNMENT = 32 /* llama.cpp's tools are only sound with the default */
};

/* Limits on a part; 0 for none. A tensor that is too large for any part gets one to itself. */
struct assay_split {
    uint64_t most_bytes;
    size_t most_tensors;
    bool always; /* name the file as a part even if it is the only one */
};

struct assay_file_part {
    char *path;
    size_t first, count; /* tensors */
    struct assay_buffer header;
    uint64_t bytes; /* of the file */
};

/* Start from {0}. */
struct assay_parts {
    const struct assay_source *source;
    struct assay_file_part *items;
    size_t count;
    uint64_t bytes;       /* of all the files */
    uint64_t freed_bytes; /* that the source gives back to the disk as it is read; set it later */
    char *name;           /* the path that they are named after */
    struct assay_buffer superseded; /* paths to remove once they are written; see superseded.h */
};

/* Parts are named after `path`, less its .gguf. `source` must outlive them. Free them even if this
 * fails. */
int assay_parts_lay_out(struct assay_parts *parts, const struct assay_source *source,
                        const char *path, struct assay_split split, struct assay_error *err);
void assay_parts_free(struct assay_parts *parts);

#endif
