/* The matrices of a layer that can stand in for one another, where two files of a model do not join
 * them alike. It goes by names alone, so it serves any architecture. */
#ifndef ASSAY_QUANTIZE_STAND_INS_H
#define ASSAY_QUANTIZE_STAND_INS_H

#include "engine/roles.h"
#include "gguf/source.h"

enum assay_relation {
    ASSAY_SAME_ROWS,  /* one is joined, and the other is within it */
    ASSAY_SAME_INPUT, /* which is true of those too */
};

struct assay_stand_ins {
    size_t count;
    char names[ASSAY_ROLE_LIMIT][ASSAY_NAME_BYTES];
};

/* Lists `name` itself, and then the tensors that have that relation to it, should they exist. */
void assay_list_stand_ins(struct assay_stand_ins *out, const char *name,
                          enum assay_relation relation);

#endif
