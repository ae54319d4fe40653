/* Where a converted model departs from its checkpoint. The key assay.caveats has a sentence for
 * each, so that it reaches every file made from the model, and their card. */
#ifndef ASSAY_MODELS_HF_CAVEATS_H
#define ASSAY_MODELS_HF_CAVEATS_H

#include "gguf/keys.h"

#define ASSAY_CAVEATS_KEY "assay.caveats"

/* `format` gives one plain sentence, with no path in it. */
void assay_add_caveat(struct assay_keys *keys, const char *format, ...) ASSAY_PRINTF(2, 3);

/* Prints each that assay_add_caveat added as a note. */
void assay_note_caveats(const struct assay_keys *keys);

#endif
