/* The model card, and Ollama's Modelfile. Both are made from the record that publication.h
 * describes. */
#ifndef ASSAY_RUN_CARD_H
#define ASSAY_RUN_CARD_H

#include "base/json.h"
#include "gguf/keys.h"

/* `keys` are the files' general ones, and `licence` is the address of their terms, or "".
 * Each file of `made` must also have `bytes`, `bits_per_weight`, `calibration` and
 * `conversion_caveats`. */
void assay_append_card(struct assay_buffer *out, const json_t *publication,
                       const struct assay_keys *keys, const char *licence);
void assay_append_modelfile(struct assay_buffer *out, const json_t *publication,
                            const struct assay_keys *keys);

#endif
