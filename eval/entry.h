/* The inputs of a measurement, and their checks. */
#ifndef ASSAY_EVAL_ENTRY_H
#define ASSAY_EVAL_ENTRY_H

#include "eval/scorer.h"

/* One input of a measurement, and its scores. It is a model with its KV cache, a saved run or a
 * logits file. */
struct assay_entry {
    const struct assay_model *model;
    const struct assay_llama_engine *engine; /* runs the model; or NULL */
    struct assay_kv kv;
    struct assay_exec_options exec;
    struct assay_saved_run *run;
    struct assay_logits_file *file;

    /* If not 0, only so many of the first chunks are measured, and the other scores are zeros. It
     * needs three entries or more that assay's own engine scores one by one. */
    size_t most_chunks;
    struct assay_recorder *recorder; /* is given its logits; or NULL */
    bool has_rival;        /* it is also compared with the entry before it, in `from_rival` */
    bool wants_drafts;     /* if the model has an MTP layer, that is run too */
    bool has_unusual_head; /* measuring failed, since a build's run of it cannot be saved */
    double remade_gap;     /* that of the saved run which stood for such a base; or 0 */
    struct assay_score *scores, *from_rival;
    struct assay_score *drafts; /* of the MTP layer, against the model's own logits; or NULL */
};

const char *assay_entry_name(const struct assay_entry *entry);

/* Frees the entry's scores, which it may have even after a failure. */
void assay_entry_free(struct assay_entry *entry);

/* Fails if the entry's model cannot run with its cache. */
int assay_entry_check(const struct assay_entry *entry, size_t context, struct assay_error *err);

/* Fails if a model cannot run, or has another vocabulary than the first model. */
int assay_entries_check(const struct assay_entry *entries, size_t count, size_t context,
                        struct assay_error *err);

/* Fails with ASSAY_CHECK_FAILED if any entry has a score that is not finite, and names the chunk
 * and the position. */
int assay_require_finite(const struct assay_entry *entries, size_t count,
                         const struct assay_chunks *chunks, struct assay_error *err);

#endif
