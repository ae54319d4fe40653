/* BPE on characters that falls back on bytes: SentencePiece's, and Gemma 4's. */
#ifndef ASSAY_MODELS_HF_TOKENIZER_CHARACTERS_H
#define ASSAY_MODELS_HF_TOKENIZER_CHARACTERS_H

#include "models/hf/tokenizer/files.h"
#include "models/hf/tokenizer/token_list.h"

/* Fills and indexes `list`, and sets all keys but those of special ids and templates. */
int assay_convert_characters(struct assay_keys *keys, struct assay_token_list *list,
                             const struct assay_tokenizer_files *files, struct assay_error *err);

#endif
