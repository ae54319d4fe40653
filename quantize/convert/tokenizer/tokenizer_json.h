/* tokenizer.json, or the older pair vocab.json and merges.txt. */
#ifndef ASSAY_QUANTIZE_CONVERT_TOKENIZER_TOKENIZER_JSON_H
#define ASSAY_QUANTIZE_CONVERT_TOKENIZER_TOKENIZER_JSON_H

#include "base/json.h"
#include "quantize/convert/tokenizer/token_list.h"

/* Loads tokenizer.json, or makes the like of it from the older pair. Succeeds with NULL in `*out`
 * if the folder has neither. `class_name` is the tokenizer's class, which implies the older pair's
 * patterns. */
int assay_tokenizer_json_load(json_t **out, const char *folder, const char *class_name,
                              struct assay_error *err);

/* Whether it is SentencePiece's BPE rather than the byte-level kind. */
bool assay_tokenizer_json_is_sentencepiece(const json_t *json);

/* Fills `list` with all but the added tokens, and sets the merges and the name of the patterns. */
int assay_tokenizer_json_byte_level(struct assay_token_list *list, struct assay_keys *keys,
                                    const json_t *json, struct assay_error *err);

/* The same for Gemma 4's kind, which merges characters by rank and falls back on bytes. */
int assay_tokenizer_json_gemma4(struct assay_token_list *list, struct assay_keys *keys,
                                const json_t *json, struct assay_error *err);

/* Fills `list` likewise, with scores that fall with the rank of each token's merge. */
int assay_tokenizer_json_sentencepiece(struct assay_token_list *list, bool *space_prefix,
                                       const json_t *json, struct assay_error *err);

/* The special token that the post-processor puts first, or NULL. */
const char *assay_tokenizer_json_first_token(const json_t *json);

#endif
