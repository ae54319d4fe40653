/* A tokenizer for a random model: byte-level BPE learned from a text, so that the text takes about
 * as many tokens as it would with a real one. */
#ifndef ASSAY_MODELS_SYNTH_TRAINER_H
#define ASSAY_MODELS_SYNTH_TRAINER_H

#include "gguf/keys.h"

enum {
    ASSAY_LEAST_VOCABULARY = 260 /* the bytes, BOS, EOS, and room for a merge */
};

/* Sets the tokenizer's keys for a vocabulary of `size`. Ids that the text cannot fill are padding.
 * `scheme` names the split patterns. */
int assay_train_tokenizer(struct assay_keys *keys, struct assay_string text, size_t size,
                          const char *scheme, struct assay_error *err);

#endif
