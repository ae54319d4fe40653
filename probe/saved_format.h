/* A saved graph: some ggml nodes with their real inputs. It is a header, the tensors, and then
 * their data. Operations go by name, since their numbers differ between builds. */
#ifndef ASSAY_PROBE_SAVED_FORMAT_H
#define ASSAY_PROBE_SAVED_FORMAT_H

#include <stdint.h>

enum {
    ASSAY_SAVED_SOURCES = 16,
    ASSAY_SAVED_ALIGNMENT = 64, /* of data */

    ASSAY_SAVED_NODE = 1, /* it is one of the saved nodes, which come in their order */
    ASSAY_SAVED_WEIGHT = 2,
    ASSAY_SAVED_OUTPUT = 4, /* the rest of the model reads it */
};

struct assay_saved_header {
    char backend[32];
    uint64_t tensor_count;
};

struct assay_saved_tensor {
    char name[64];
    char op[32], variant[32]; /* such as GLU and SWIGLU */
    char type[12];
    uint32_t type_id;
    char buffer_type[32]; /* of a weight, such as CPU_REPACK */
    int64_t ne[4];
    uint64_t nb[4];
    uint32_t block_weights, block_bytes;
    int32_t params[16];
    int32_t sources[ASSAY_SAVED_SOURCES], root; /* earlier tensors, or -1; only a view has a root */
    uint32_t flags;
    uint64_t view_offset;
    uint64_t bytes;       /* that it spans */
    uint64_t data_offset; /* from the start of the header; 0 unless it is an input */
};

_Static_assert(sizeof(struct assay_saved_header) == 40 && sizeof(struct assay_saved_tensor) == 408,
               "a saved graph has no padding");

#endif
