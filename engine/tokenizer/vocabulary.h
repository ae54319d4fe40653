/* A model's tokens and merge rules, indexed for look-up. It borrows the keys it was read from. */
#ifndef ASSAY_ENGINE_TOKENIZER_VOCABULARY_H
#define ASSAY_ENGINE_TOKENIZER_VOCABULARY_H

#include "base/map.h"
#include "gguf/keys.h"

struct assay_merge {
    int32_t pair[2];
    int32_t result;
};

struct assay_vocabulary {
    size_t size;
    struct assay_string *tokens;
    const int32_t *types; /* or NULL */
    struct assay_map ids;
    /* SentencePiece joins any two symbols that spell a token, the best score first. */
    float *scores;
    /* Byte-level BPE joins the listed pairs, in the order of the list. NULL for SentencePiece. */
    struct assay_merge *merges;
    size_t merge_count;     /* less the repeated ones, and those that can never apply */
    struct assay_map ranks; /* keyed by a merge's pair */
};

/* Start from {0}, and free it even if this fails. */
int assay_vocabulary_read(struct assay_vocabulary *vocabulary, const struct assay_keys *keys,
                          bool with_merges, struct assay_error *err);
void assay_vocabulary_free(struct assay_vocabulary *vocabulary);

/* An assay_token_type, in a sound file. */
int32_t assay_token_type(const struct assay_vocabulary *vocabulary, int32_t id);

/* The key tokenizer.ggml.`name`, if it is an array of `type`; else NULL. */
const struct assay_key *assay_tokenizer_array(const struct assay_keys *keys, const char *name,
                                              enum assay_value_type type);

#endif
