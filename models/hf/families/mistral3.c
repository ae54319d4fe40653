/* Ministral 3 and Devstral 2. Mistral Small 3 has the same wrapper, and Mistral's mapping. */
#include "models/hf/families/llama.h"

static const char default_rope[] = "{\"rope_type\":\"yarn\", \"rope_theta\":1e6, \"factor\":16, "
                                   "\"original_max_position_embeddings\":16384, \"mscale\":1, "
                                   "\"mscale_all_dim\":1, \"llama_4_scaling_beta\":0.1}";

static int read_ministral3(struct assay_config *config, json_t *json, struct assay_error *err)
{
    struct assay_rope *rope = &config->hparams.rope;
    if (!assay_json_member(json, "rope_parameters") &&
        json_object_set_new(json, "rope_parameters", json_loads(default_rope, 0, NULL)) != 0)
        return assay_fail_machine(err, "out of memory");
    json_t *settings = assay_config_rope_settings(config, json);
    /* Transformers uses these two only together, and llama.cpp takes the first to be 1. */
    const double mscale = assay_config_real(config, settings, "mscale", 0),
                 mscale_all_dim =
                     mscale != 0 ? assay_config_real(config, settings, "mscale_all_dim", 0) : 0;
    if (mscale_all_dim != 0 && mscale != 1)
        return assay_config_refuse(settings, "mscale", err);
    json_object_del(settings, "mscale_all_dim");
    if (assay_read_mistral(config, json, err) != 0)
        return -1;
    if (rope->scaling == ASSAY_YARN && !assay_json_member(settings, "attention_factor"))
        rope->mscale_all_dim = mscale_all_dim;
    rope->temperature = assay_config_real(config, settings, "llama_4_scaling_beta", 0);
    config->tied = assay_config_flag(config, json, "tie_word_embeddings", config->wrapped);
    return 0;
}

const struct assay_hf_mapping assay_mistral3_mappings[] = {
    {"ministral3", {assay_llama_names, assay_common_names}, .read = read_ministral3},
    {0},
};
