/* A checkpoint's tokenizer files to the tokenizer.* keys: tokens, special ids and
 * chat templates. */
#ifndef ASSAY_MODELS_HF_TOKENIZER_TOKENIZER_H
#define ASSAY_MODELS_HF_TOKENIZER_TOKENIZER_H

#include "gguf/keys.h"

/* `size` is the number of rows in the embedding, which may be more than there are tokens.
 * `model_folder` has the configs; it differs from `folder` if an adapter brings the tokenizer. */
int assay_convert_tokenizer(struct assay_keys *keys, const char *folder, const char *model_folder,
                            size_t size, struct assay_error *err);

#endif
