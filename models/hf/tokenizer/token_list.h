/* A vocabulary being put together, id by id, for the keys of a GGUF file. */
#ifndef ASSAY_MODELS_HF_TOKENIZER_TOKEN_LIST_H
#define ASSAY_MODELS_HF_TOKENIZER_TOKEN_LIST_H

#include "base/map.h"
#include "engine/tokenizer/tokenizer.h"

/* Start from {0}. */
struct assay_token_list {
    size_t size;
    struct assay_string *texts; /* NULL data where no token has been set */
    int32_t *types;
    float *scores;
    size_t beyond;            /* tokens whose id is past the end */
    struct assay_buffer kept; /* pointers to the strings that the list owns */
    struct assay_map ids;     /* once indexed */
    bool failed;
};

int assay_token_list_init(struct assay_token_list *list, size_t size, struct assay_error *err);
void assay_token_list_free(struct assay_token_list *list);

/* Copies `text`. A later token with the same id replaces an earlier one. */
void assay_token_list_set(struct assay_token_list *list, double id, struct assay_string text,
                          enum assay_token_type type, float score);

/* Makes the tokens that are there now findable by the texts that they have now. Of two with one
 * text the first counts, as in `tokenizers`, and it becomes an added token if the other is one. */
int assay_token_list_index(struct assay_token_list *list, struct assay_error *err);

/* After that: the id of the token spelt so, or -1. */
long assay_token_list_find(const struct assay_token_list *list, const char *text);

/* After that: sets an id that has no token, and makes it findable. */
void assay_token_list_append(struct assay_token_list *list, size_t id, const char *text,
                             enum assay_token_type type);

/* Whether `byte` occurs in UTF-8, so that a vocabulary needs a token for it. */
static inline bool assay_is_utf8_byte(unsigned byte)
{
    return byte < 0xc0 || (byte >= 0xc2 && byte <= 0xf4);
}

/* Sets the tokens, their types and, if `scored`, their scores. Ids without a token, and repeats of
 * a token (which llama.cpp aborts on), become unused padding. */
int assay_token_list_write(struct assay_token_list *list, struct assay_keys *keys, bool scored,
                           struct assay_error *err);

#endif
