/* A model's tokens and merge rules, indexed for look-up. It borrows the keys it was read from. */
#ifndef ASSAY_ENGINE_TOKENIZER_VOCABULARY_H
#define ASSAY_ENGINE_TOKENIZER_VOCABULARY_H

#include "base/map.h"
#include "gguf/keys.h"

/* The numbers are those of tokenizer.ggml.token_type. */
enum assay_token_type {
    ASSAY_TOKEN_NORMAL = 1,
    ASSAY_TOKEN_UNKNOWN,
    ASSAY_TOKEN_CONTROL,
    ASSAY_TOKEN_USER_DEFINED,
    ASSAY_TOKEN_UNUSED,
    ASSAY_TOKEN_BYTE,
};

/* U+2581, which stands for a space in SentencePiece's tokens. */
#define ASSAY_SPACE_MARK "\xe2\x96\x81"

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

/* An assay_token_type, unless the file is damaged. */
int32_t assay_token_type(const struct assay_vocabulary *vocabulary, int32_t id);

/* Fails, naming the difference, unless ids mean the same in both models. */
int assay_same_vocabulary(const struct assay_keys *a, const struct assay_keys *b,
                          struct assay_error *err);

/* The key tokenizer.ggml.`name`, if it is an array of `type`; else NULL. */
const struct assay_key *assay_tokenizer_array(const struct assay_keys *keys, const char *name,
                                              enum assay_value_type type);

#endif
