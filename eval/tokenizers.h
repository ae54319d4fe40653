/* A comparison feeds every model the same tokens, so its figures say nothing of a candidate whose
 * tokenizer is broken. Such a candidate is refused. */
#ifndef ASSAY_EVAL_TOKENIZERS_H
#define ASSAY_EVAL_TOKENIZERS_H

#include "eval/measure.h"

/* A fingerprint of each of a tokenizer's keys, which a saved run keeps as `tokenizer`. */
json_t *assay_tokenizer_json(const struct assay_keys *keys);

/* Fails, naming the key, unless all the models and saved runs give the text the same tokens. `text`
 * is what `chunks` were cut from, by the first model; it is empty if they come from a recording. */
int assay_entries_tokenize_alike(const struct assay_entry *entries, size_t count,
                                 const struct assay_chunks *chunks, const struct assay_buffer *text,
                                 bool parse_special, struct assay_error *err);

#endif
