/* The check of a llama.cpp build, or of a logits file that one wrote: its runs, the verdicts on
 * them, and the search for switches that cure a failure. */
#ifndef ASSAY_PIPELINE_INQUIRY_H
#define ASSAY_PIPELINE_INQUIRY_H

#include "base/json.h"
#include "eval/check/hearing.h"
#include "pipeline/llama.h"

/* Everything is borrowed. */
struct assay_inquiry {
    const struct assay_model *model;
    const struct assay_chunks *chunks;
    struct assay_backend *gpu; /* or NULL, and the CPU judges every chunk */
    size_t baseline;           /* chunks that give the floor */
    enum assay_activations activations;
    struct assay_kv kv;
    size_t repeat;

    /* One of these. */
    const struct assay_llama *llama;
    struct assay_logits_file *file;
    const struct assay_score *scores; /* of `name`, against our own engine */
    const char *name;
};

/* The result has the members of any check's, and `subject`. A crash or a hang is a finding. */
int assay_inquire(json_t **result, const struct assay_inquiry *inquiry, struct assay_error *err);

/* Fails, naming the difference, unless `file` has these chunks and this vocabulary. */
int assay_logits_fit(const struct assay_logits_file *file, const struct assay_chunks *chunks,
                     size_t vocabulary, struct assay_error *err);

#endif
