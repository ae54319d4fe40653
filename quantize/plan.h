/* A plan gives each tensor of a source its type. Making one reads no weights, and finds every
 * reason to refuse the job that can be known beforehand. */
#ifndef ASSAY_QUANTIZE_PLAN_H
#define ASSAY_QUANTIZE_PLAN_H

#include "quantize/imatrix/imatrix.h"
#include "quantize/recipe.h"

enum assay_effort {
    ASSAY_USUAL,  /* normal if there is a calibration text, else fast */
    ASSAY_FAST,   /* importances alone */
    ASSAY_NORMAL, /* whole Hessians, and feedback */
    ASSAY_BEST,   /* also rescaled channels, and a refit */
};

extern const char *const assay_effort_names[ASSAY_BEST + 1];

int assay_effort_parse(enum assay_effort *effort, const char *name, struct assay_error *err);

/* What the user asked for. Everything is borrowed. */
struct assay_quantize_params {
    struct assay_recipe recipe;
    enum assay_effort effort;
    const struct assay_imatrix *imatrix; /* or NULL */
    const char *imatrix_name;
    bool imatrix_to_come;  /* `imatrix` is still empty; plan as if it had no gaps */
    bool imatrix_optional; /* even for the types that are useless without */
    bool allow_requantize;
    bool strict; /* refuse a plan that has a caveat */
};

struct assay_choice {
    const struct assay_type *type;
    const struct assay_type *wanted; /* differs from `type` if the rows do not fit its blocks */
    const struct assay_importance *importance; /* or NULL */
    size_t rule;                               /* that chose it, or the number of rules */
};

struct assay_plan {
    const struct assay_source *source;
    const struct assay_quantize_params *params;
    struct assay_choice *choices; /* for each of the source's tensors */
    bool *deciding;               /* for each rule: whether it chose a type */
    bool lacks_imatrix;           /* for a type that is useless without */
};

/* Borrows `source` and `params`. Free the plan even if this fails. */
int assay_plan_make(struct assay_plan *plan, const struct assay_source *source,
                    const struct assay_quantize_params *params, struct assay_error *err);
void assay_plan_free(struct assay_plan *plan);

/* Whether tensor number `index` is to become a quantized type that it is not. */
bool assay_plan_encodes(const struct assay_plan *plan, size_t index);

/* The mix that was asked for, or else the one named after the type that holds most weights. */
const struct assay_mix *assay_plan_label(const struct assay_plan *plan);

/* Appends a line for each way in which the file will not be what was asked for. */
void assay_plan_caveats(struct assay_buffer *out, const struct assay_plan *plan);

/* Appends a line for each gap in the imatrix that the job can live with. */
void assay_plan_gaps(struct assay_buffer *out, const struct assay_plan *plan);

#endif
