/* What most HF mappings take from Llama's. */
#ifndef ASSAY_MODELS_HF_FAMILIES_LLAMA_H
#define ASSAY_MODELS_HF_FAMILIES_LLAMA_H

#include "models/hf/config_keys.h"
#include "models/hf/mapping.h"
#include "models/hf/rope_settings.h"

/* Llama's names of tensors, and those of experts under mlp. */
extern const struct assay_name_rule assay_common_names[], assay_expert_names[];

/* Reads the common table of settings, the heads, the experts, the activation and RoPE. */
int assay_read_llama(struct assay_config *config, json_t *json, struct assay_error *err);

#endif
