/* Tokens that a checkpoint adds to its vocabulary, or makes special. */
#ifndef ASSAY_MODELS_HF_TOKENIZER_ADDED_TOKENS_H
#define ASSAY_MODELS_HF_TOKENIZER_ADDED_TOKENS_H

#include "models/hf/tokenizer/files.h"
#include "models/hf/tokenizer/token_list.h"

/* Puts them in `list`, which holds the rest of the vocabulary, and indexes it. What is lost becomes
 * a caveat in `keys`. */
int assay_add_tokens(struct assay_token_list *list, struct assay_keys *keys,
                     const struct assay_tokenizer_files *files, struct assay_error *err);

#endif
