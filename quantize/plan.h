/* A plan gives each tensor of a source its type. Making one reads no weights, and finds every
 * reason to refuse the job that can be known beforehand. */
#ifndef ASSAY_QUANTIZE_PLAN_H
#define ASSAY_QUANTIZE_PLAN_H

#include "gguf/source.h"
#include "quantize/mixes.h"

/* What the user asked for. */
struct assay_wishes {
    const struct assay_mix *mix; /* NULL to keep every tensor's type */
    bool pure;                   /* the mix's base type for every matrix */
    bool allow_requantize;
};

struct assay_choice {
    const struct assay_type *type;
    const struct assay_type *wanted; /* differs from `type` if the rows do not fit its blocks */
};

struct assay_plan {
    const struct assay_source *source;
    const struct assay_wishes *wishes;
    struct assay_choice *choices; /* for each of the source's tensors */
};

/* Borrows `source` and `wishes`. Free the plan even if this fails. */
int assay_plan_make(struct assay_plan *plan, const struct assay_source *source,
                    const struct assay_wishes *wishes, struct assay_error *err);
void assay_plan_free(struct assay_plan *plan);

/* The mix that was asked for, or else the one named after the type that holds most weights. */
const struct assay_mix *assay_plan_label(const struct assay_plan *plan);

/* If the mix will not do what its name says, appends a sentence on what it really does. */
void assay_plan_caveat(struct assay_buffer *out, const struct assay_plan *plan);

#endif
