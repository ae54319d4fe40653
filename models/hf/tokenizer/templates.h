/* Chat templates: the default one, and those with names. */
#ifndef ASSAY_MODELS_HF_TOKENIZER_TEMPLATES_H
#define ASSAY_MODELS_HF_TOKENIZER_TEMPLATES_H

#include "gguf/keys.h"
#include "models/hf/tokenizer/files.h"

int assay_write_chat_templates(struct assay_keys *keys, const struct assay_tokenizer_files *files,
                               struct assay_error *err);

#endif
