/* How Transformers spells each family: its settings in config.json, and its tensors' names. Each
 * has a file in families/. */
#ifndef ASSAY_MODELS_HF_MAPPINGS_H
#define ASSAY_MODELS_HF_MAPPINGS_H

#include "models/hf/rope_settings.h"

/* How a tensor is made from what is stored. Any member may be absent. Rows count on through a
 * stack, and each value of a vector or a bias is a row. */
struct assay_transform {
    size_t (*row)(const struct assay_hparams *hparams, size_t row); /* where it is stored */
    size_t (*col)(const struct assay_hparams *hparams, size_t col);
    float (*value)(float stored);
    bool halved;     /* as many stored rows again belong to another tensor */
    bool transposed; /* each matrix is stored [in, out] */
    /* How many values are stored, if they are more than that. */
    size_t (*stored_values)(const struct assay_hparams *hparams);
};

/* A name without its prefixes and its .weight or .bias; # stands for an expert's number. A name
 * that is listed twice makes two tensors. A list ends with a NULL name. */
struct assay_name_rule {
    const char *name;
    enum assay_role role;
    const struct assay_transform *transform; /* NULL to copy it */
};

struct assay_hf_mapping {
    const char *model_type, *class_name;
    const char *wrapper_type, *wrapper_class; /* of a multimodal model that holds it; or NULL */
    const struct assay_family *family;
    const char *layers;                     /* comes before a layer's number; usually layers. */
    const struct assay_name_rule *names[4]; /* the first list with a match decides */
    bool gains_less_one;                    /* as the norms are stored, but for the delta net's */
    const char *defaults;                   /* JSON: those of its class in Transformers */
    /* It may change `json`. */
    int (*read)(struct assay_config *config, json_t *json, struct assay_error *err);
};

extern const struct assay_hf_mapping assay_gpt2_mapping, assay_llama_mapping, assay_mistral_mapping,
    assay_mixtral_mapping, assay_qwen2_mapping, assay_qwen3_mapping, assay_qwen3moe_mapping,
    assay_olmoe_mapping, assay_granitemoe_mapping, assay_gemma3_mapping, assay_gemma4_mapping,
    assay_gemma4_unified_mapping, assay_gpt_oss_mapping, assay_deepseek_v2_mapping,
    assay_deepseek_v3_mapping, assay_qwen35_mapping, assay_qwen35moe_mapping;

/* Sets the config's `mapping` and `wrapped`. Fails by name for a family or a class that cannot be
 * converted. */
int assay_choose_mapping(struct assay_config *config, const json_t *json, struct assay_error *err);

/* What most families share: Llama's names, those of experts under mlp., and Llama's settings. */
extern const struct assay_name_rule assay_common_names[], assay_expert_names[];
int assay_read_llama(struct assay_config *config, json_t *json, struct assay_error *err);

#endif
