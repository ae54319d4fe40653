/* tiktoken.model, Kimi's vocabulary: each line has a token's bytes in base64, and then its rank. */
#ifndef ASSAY_MODELS_HF_TOKENIZER_TIKTOKEN_H
#define ASSAY_MODELS_HF_TOKENIZER_TIKTOKEN_H

#include "base/json.h"

/* Makes the equivalent of tokenizer.json from `folder`/tiktoken.model, for a model that embeds
 * `size` tokens. `settings`, those of tokenizer_config.json, name the reserved tokens, which are
 * all made special there. `*unmerged` gets the number of tokens that no merge makes. */
int assay_tiktoken_load(json_t **out, size_t *unmerged, json_t *settings, const char *folder,
                        size_t size, struct assay_error *err);

#endif
