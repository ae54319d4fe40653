/* Which tokens are special. A file's types are only the start: as it loads a vocabulary, llama.cpp
 * also goes by the tokens' spellings and the model's name, and these are its rules. */
#ifndef ASSAY_ENGINE_TOKENIZER_SPECIAL_H
#define ASSAY_ENGINE_TOKENIZER_SPECIAL_H

#include "engine/tokenizer/vocabulary.h"

enum assay_token_trait {
    ASSAY_IS_CONTROL = 1,  /* cut out of a text if special tokens are parsed */
    ASSAY_IS_LITERAL = 2,  /* always cut out, unless it is a control token too */
    ASSAY_IS_END = 4,      /* ends generation */
    ASSAY_STRIPS_LEFT = 8, /* takes the white space beside it */
    ASSAY_STRIPS_RIGHT = 16,
};

/* GGUF has no key for tokens that take white space. llama.cpp knows a few models that have some. */
enum assay_stripping {
    ASSAY_STRIPPING_NONE,
    ASSAY_STRIPPING_JINA,
    ASSAY_STRIPPING_PHI3,
    ASSAY_STRIPPING_MODERN_BERT,
};

enum assay_stripping assay_stripping_of(const struct assay_keys *keys);

/* The traits of each token, to be freed; or NULL. `eos` may be -1. */
uint8_t *assay_token_traits(const struct assay_vocabulary *vocabulary,
                            const struct assay_keys *keys, int32_t eos, struct assay_error *err);

#endif
