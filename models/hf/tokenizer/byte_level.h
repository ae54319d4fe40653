/* Byte-level BPE: the vocabulary, the merges, and the name under which llama.cpp splits alike. */
#ifndef ASSAY_MODELS_HF_TOKENIZER_BYTE_LEVEL_H
#define ASSAY_MODELS_HF_TOKENIZER_BYTE_LEVEL_H

#include "models/hf/tokenizer/files.h"
#include "models/hf/tokenizer/token_list.h"

/* Fills and indexes `list`, and sets all keys but those of special ids and templates. */
int assay_convert_byte_level(struct assay_keys *keys, struct assay_token_list *list,
                             const struct assay_tokenizer_files *files, struct assay_error *err);

#endif
