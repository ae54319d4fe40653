/* A shard is a stretch of a text's chunks, measured apart from the rest. Its result has what
 * merge.h needs to make the result of the whole. */
#ifndef ASSAY_EVAL_SHARDS_SHARD_H
#define ASSAY_EVAL_SHARDS_SHARD_H

#include "base/fingerprint.h"
#include "base/json.h"
#include "eval/measure.h"

struct assay_shard {
    size_t index, count; /* a count of 0 for the whole text */
    /* Set by assay_shard_cut: */
    struct assay_chunks whole, part;
    struct assay_fingerprint content; /* of all the tokens, and of the models */
};

/* `text` is I/N. */
int assay_shard_parse(struct assay_shard *shard, const char *text, struct assay_error *err);

/* The shard points into the tokens of `whole`. Reads each of the entries' models, and takes each of
 * their logits files to the shard's first chunk. */
int assay_shard_cut(struct assay_shard *shard, const struct assay_chunks *whole,
                    const struct assay_entry *entries, size_t count, struct assay_error *err);

/* Adds `shard` to `result`, with the scores of `count` entries. Does nothing for a whole text. */
int assay_shard_describe(json_t *result, const struct assay_shard *shard,
                         const struct assay_entry *entries, size_t count, struct assay_error *err);

#endif
