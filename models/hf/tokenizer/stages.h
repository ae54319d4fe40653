/* The stages of tokenizer.json around its model: the normalizer, the pre-tokenizer and the
 * post-processor. A step that GGUF cannot hold is refused by name. */
#ifndef ASSAY_MODELS_HF_TOKENIZER_STAGES_H
#define ASSAY_MODELS_HF_TOKENIZER_STAGES_H

#include "base/json.h"
#include "engine/tokenizer/splitter.h"

/* A token that the post-processor adds at one end of a text. */
struct assay_added_end {
    bool decided;     /* whether it has anything to say of that end */
    const char *text; /* NULL if it adds none */
    const json_t *id; /* or NULL, if only the text is given */
};

/* Borrows from the JSON. Start from {0}. */
struct assay_stages {
    bool byte_level; /* or else SentencePiece's kind */
    bool nfc;
    struct assay_added_end first, last;

    /* Of the byte-level kind. */
    const char *patterns[ASSAY_MAX_PATTERNS];
    size_t pattern_count;

    /* Of SentencePiece's. */
    bool space_prefix;
    const char *prepend_scheme; /* Metaspace's, or NULL */
    bool splits_words;          /* before each space mark */
    /* The pattern of a Split that keeps user-defined pieces whole, or NULL. */
    const char *whole_pieces;
};

int assay_stages_read(struct assay_stages *stages, const json_t *tokenizer,
                      struct assay_error *err);

/* Whether the scheme has the same patterns. */
bool assay_stages_follow(const struct assay_stages *stages,
                         const struct assay_split_scheme *scheme);

#endif
