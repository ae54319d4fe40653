/* tekken.json, Mistral's own file: special tokens, then byte strings in the order of their rank. */
#ifndef ASSAY_MODELS_HF_TOKENIZER_TEKKEN_H
#define ASSAY_MODELS_HF_TOKENIZER_TEKKEN_H

#include "base/json.h"

/* Makes the equivalent of tokenizer.json from `folder`/tekken.json, and gives `settings`, those of
 * tokenizer_config.json, the special tokens that they lack. */
int assay_tekken_load(json_t **out, json_t *settings, const char *folder, struct assay_error *err);

#endif
