/* How Transformers spells each family: its settings in config.json, and its tensors' names. */
#ifndef ASSAY_QUANTIZE_CONVERT_DIALECTS_H
#define ASSAY_QUANTIZE_CONVERT_DIALECTS_H

#include "quantize/convert/config.h"

enum assay_transform {
    ASSAY_AS_IS,
    ASSAY_TRANSPOSED,   /* the weight is stored [in, out] */
    ASSAY_INTERLEAVED,  /* row 2j of a head is stored row j, and row 2j + 1 is row j + size / 2 */
    ASSAY_GATE_THEN_UP, /* two tensors: each expert has the rows of its gate, then those of the next
                           role */
};

/* A name without its prefixes and its .weight or .bias; # stands for an expert's number. A list
 * ends with a NULL name. */
struct assay_name_rule {
    const char *name;
    enum assay_role role;
    enum assay_transform transform;
};

struct assay_dialect {
    const char *model_type, *class_name;
    const struct assay_family *family;
    const char *prefix; /* of every name but the head's, if the checkpoint has one at all */
    const char *layers; /* comes before a layer's number */
    const struct assay_name_rule *names[3]; /* the first match decides */
    int (*read)(struct assay_config *config, const json_t *json, struct assay_error *err);
};

/* Fails by name for a family that cannot be converted. */
const struct assay_dialect *assay_dialect_of(const json_t *json, struct assay_error *err);

#endif
