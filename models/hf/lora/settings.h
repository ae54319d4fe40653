/* What a PEFT adapter's adapter_config.json says. */
#ifndef ASSAY_MODELS_HF_LORA_SETTINGS_H
#define ASSAY_MODELS_HF_LORA_SETTINGS_H

#include "base/json.h"

#define ASSAY_LORA_SETTINGS "adapter_config.json"
#define ASSAY_LORA_WEIGHTS "adapter_model.safetensors"

/* Whether `folder` has an adapter's settings, and no weights of a whole model. */
bool assay_is_lora_folder(const char *folder);

/* The settings in `folder`. Refuses any method but plain LoRA and rsLoRA. */
json_t *assay_lora_settings_load(const char *folder, struct assay_error *err);

/* The setting lora_alpha. */
double assay_lora_alpha(const json_t *settings);

/* What B A is multiplied by in `module`. Fails if the settings give it another rank. */
int assay_lora_scale(double *scale, const json_t *settings, const char *module, size_t rank,
                     struct assay_error *err);

#endif
