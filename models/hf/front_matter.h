/* The YAML at the top of a model card, read as huggingface_hub reads it. */
#ifndef ASSAY_MODELS_HF_FRONT_MATTER_H
#define ASSAY_MODELS_HF_FRONT_MATTER_H

#include "base/json.h"

/* A new object that has, for each of `fields`, the list of its texts: one for a scalar, and none
 * for a null or for a field that the card lacks. A number or a flag stays as it is written, so
 * Norwegian's `no` is a language. `card` is UTF-8 with plain newlines, and NULL ends `fields`. */
json_t *assay_front_matter(const char *card, const char *const *fields, struct assay_error *err);

#endif
