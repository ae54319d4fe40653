/* tokenizer.model, SentencePiece's own file: a protocol buffer, of which a few fields matter. */
#ifndef ASSAY_MODELS_HF_TOKENIZER_SENTENCEPIECE_H
#define ASSAY_MODELS_HF_TOKENIZER_SENTENCEPIECE_H

#include "models/hf/tokenizer/token_list.h"

struct assay_sentencepiece {
    bool space_prefix;       /* a space goes before the text */
    const char *unsupported; /* a setting that GGUF cannot hold, or NULL */
};

/* Fills `list` with the pieces. */
int assay_sentencepiece_read(struct assay_token_list *list, struct assay_sentencepiece *settings,
                             const char *path, struct assay_error *err);

#endif
