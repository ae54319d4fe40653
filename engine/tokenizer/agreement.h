/* Whether two models give a text the same tokens. A comparison feeds both the base's tokens, so it
 * would not otherwise see that a candidate's tokenizer is broken. */
#ifndef ASSAY_ENGINE_TOKENIZER_AGREEMENT_H
#define ASSAY_ENGINE_TOKENIZER_AGREEMENT_H

#include "gguf/keys.h"

/* Returns 0 if they tokenize `text`, valid UTF-8, alike, BOS and EOS included. If `text.data` is
 * NULL, they must do so for any text. Otherwise fails, naming the keys that differ in a message
 * that can follow the candidate's name. Equal keys pass at once, even those of an unsupported
 * tokenizer. */
int assay_tokenizers_agree(const struct assay_keys *base, const struct assay_keys *candidate,
                           struct assay_string text, bool parse_special, struct assay_error *err);

#endif
