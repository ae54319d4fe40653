/* The model of tokenizer.json: its vocabulary and merges. */
#ifndef ASSAY_MODELS_HF_TOKENIZER_TOKENIZER_JSON_H
#define ASSAY_MODELS_HF_TOKENIZER_TOKENIZER_JSON_H

#include "base/json.h"
#include "models/hf/tokenizer/token_list.h"

/* The text of a token that is given as a string or as an object; NULL for anything else, or "". */
const char *assay_token_content(const json_t *token);

/* Whether `value` is a whole number from 0 on. */
bool assay_is_token_id(const json_t *value);

/* Refuses any model but BPE, and its settings that GGUF cannot hold. Call it before the others. */
int assay_tokenizer_json_check(const json_t *model, struct assay_error *err);

/* Fills `list` with all but the added tokens. Unless `byte_level`, <0x0A> and the like
 * are bytes. */
int assay_tokenizer_json_tokens(struct assay_token_list *list, const json_t *model, bool byte_level,
                                struct assay_error *err);

/* Whether `list`, of tokenizer.model, has the same ordinary tokens under the same ids. */
bool assay_tokenizer_json_matches(const struct assay_token_list *list, const json_t *model);

/* Sets tokenizer.ggml.merges. */
int assay_tokenizer_json_merges(struct assay_keys *keys, const json_t *model,
                                struct assay_error *err);

/* Instead of that, gives each token a score that falls with the rank of its merge. */
int assay_tokenizer_json_scores(struct assay_token_list *list, const json_t *model,
                                struct assay_error *err);

#endif
