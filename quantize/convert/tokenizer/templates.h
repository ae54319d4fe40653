/* Chat templates: the default one, and those with names. */
#ifndef ASSAY_QUANTIZE_CONVERT_TOKENIZER_TEMPLATES_H
#define ASSAY_QUANTIZE_CONVERT_TOKENIZER_TEMPLATES_H

#include "gguf/keys.h"
#include "quantize/convert/tokenizer/files.h"

int assay_write_chat_templates(struct assay_keys *keys, const struct assay_tokenizer_files *files,
                               struct assay_error *err);

#endif
