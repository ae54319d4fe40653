/* Finding a checkpoint's family, its class in Transformers, and its HF mapping. */
#ifndef ASSAY_MODELS_HF_MAPPINGS_H
#define ASSAY_MODELS_HF_MAPPINGS_H

#include "models/hf/mapping.h"

/* Sets the config's `hf`, `mapping` and `wrapped`, and begins its hparams. Fails by name for a
 * family or a class that cannot be converted. */
int assay_choose_mapping(struct assay_config *config, const json_t *json, struct assay_error *err);

#endif
