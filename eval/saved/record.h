/* One position's distribution as llama.cpp stores it: log-probabilities in 16 bits, of which any
 * that is more than 16 nats under the top is raised to that floor, or *clipped*. */
#ifndef ASSAY_EVAL_SAVED_RECORD_H
#define ASSAY_EVAL_SAVED_RECORD_H

#include "kernels/ops.h"

struct assay_logits_record {
    float step, floor;
    uint16_t codes[]; /* an even number of them */
};

static inline size_t assay_record_bytes(size_t vocabulary)
{
    return sizeof(struct assay_logits_record) + (vocabulary + 1) / 2 * 2 * sizeof(uint16_t);
}

static inline bool assay_is_clipped(const struct assay_logits_record *record, size_t token)
{
    return record->codes[token] == 0 && record->step * 65535 > 15.99f;
}

void assay_record_encode(struct assay_logits_record *record, const float *logits,
                         size_t vocabulary);

/* A distribution in one form or the other; or in neither, for a base that is not there. */
struct assay_distribution {
    const float *logits;
    const struct assay_logits_record *record;
};

/* What SCORE gives, where at least one of the two distributions is a record. `scratch` holds two
 * rows of floats. For logits against a record, the KLD is llama-perplexity's: it leaves out tokens
 * under -16 nats, does not renormalize, and can be negative. Otherwise a clipped value is taken to
 * be the other distribution's, if that is under its floor too, and both are renormalized: the
 * storage then adds about 1e-8. */
struct assay_score assay_score_records(struct assay_distribution tested,
                                       struct assay_distribution base, size_t vocabulary,
                                       size_t target, float *scratch);

#endif
