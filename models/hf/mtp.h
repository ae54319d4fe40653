/* The MTP layers of a checkpoint. Most checkpoints number them on from the model's last layer, and
 * Qwen's have them under `mtp.`. */
#ifndef ASSAY_MODELS_HF_MTP_H
#define ASSAY_MODELS_HF_MTP_H

#include "models/hf/mapping.h"

/* The tensors that an MTP layer has beside those of an ordinary layer. */
extern const struct assay_name_rule assay_mtp_names[];

/* Sets how many MTP layers may be converted, once the mapping has read `json`. */
void assay_read_mtp_layers(struct assay_config *config, const json_t *json);

#endif
