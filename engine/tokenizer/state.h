/* What an open tokenizer holds: its keys, with llama.cpp's defaults filled in. For this folder. */
#ifndef ASSAY_ENGINE_TOKENIZER_STATE_H
#define ASSAY_ENGINE_TOKENIZER_STATE_H

#include "engine/tokenizer/literals.h"
#include "engine/tokenizer/splitter.h"
#include "engine/tokenizer/vocabulary.h"

struct assay_tokenizer {
    struct assay_vocabulary vocabulary;
    struct assay_splitter *splitter;         /* NULL for SentencePiece */
    const struct assay_split_scheme *scheme; /* likewise */
    uint8_t *traits;                         /* of each token; see special.h */
    struct assay_literals literals;
    int32_t bos, eos; /* that are added to a text, or -1 */
    bool byte_level;
    bool space_prefix; /* SentencePiece: a space before each stretch between literals */
    bool first_prefix; /* the others: a space mark at the start of the text, unless one is there */
};

#endif
