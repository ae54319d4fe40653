/* The settings of config.json that are copied to a member of the hparams, by table. */
#ifndef ASSAY_MODELS_HF_CONFIG_KEYS_H
#define ASSAY_MODELS_HF_CONFIG_KEYS_H

#include "engine/model_keys.h"
#include "models/hf/config.h"

/* A table ends with a NULL name. */
struct assay_config_key {
    const char *name;
    enum assay_key_form form; /* ASSAY_WHOLE for a size_t, or ASSAY_REAL for a double */
    size_t member;            /* its offset in the hparams */
    double otherwise;         /* if the setting is null, or absent and without a default */
    int64_t trait;            /* if not 0, only the families with this trait read it */
};

/* Those that Transformers spells alike in every family but GPT-2. */
extern const struct assay_config_key assay_common_config_keys[];

void assay_read_config_keys(struct assay_config *config, const json_t *json,
                            const struct assay_config_key *table);

#endif
