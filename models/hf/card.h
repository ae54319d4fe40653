/* What a checkpoint's model card says about it, as general.* keys. No local path becomes a key. */
#ifndef ASSAY_MODELS_HF_CARD_H
#define ASSAY_MODELS_HF_CARD_H

#include "gguf/keys.h"

/* `repo` is OWNER/NAME if the checkpoint is known to come from the hub, else NULL. Only without it
 * can general.license.link be relative, and then it names a file in `folder`. */
int assay_convert_card(struct assay_keys *keys, const char *folder, const char *repo,
                       struct assay_error *err);

/* Makes the card of an adapter, in `folder`, override that of its base. `base` is the base's
 * OWNER/NAME, or NULL. */
int assay_convert_adapter_card(struct assay_keys *keys, const char *folder, const char *repo,
                               const char *base, struct assay_error *err);

#endif
