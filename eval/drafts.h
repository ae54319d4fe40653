/* How well a model's MTP layer drafts for that same model, on the tokens of a text. */
#ifndef ASSAY_EVAL_DRAFTS_H
#define ASSAY_EVAL_DRAFTS_H

#include "base/json.h"
#include "kernels/ops.h"

/* The member `mtp` of a result, from `count` scores of the drafts against the model's logits. */
json_t *assay_drafts_json(const struct assay_score *scores, size_t count);

#endif
