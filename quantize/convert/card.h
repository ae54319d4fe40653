/* What a checkpoint says about itself, as general.* keys: its model card's front matter and its
 * defaults for sampling. */
#ifndef ASSAY_QUANTIZE_CONVERT_CARD_H
#define ASSAY_QUANTIZE_CONVERT_CARD_H

#include "gguf/keys.h"

/* `repo` is OWNER/NAME if the checkpoint is known to come from the hub, else NULL. */
int assay_convert_card(struct assay_keys *keys, const char *folder, const char *repo,
                       struct assay_error *err);

#endif
