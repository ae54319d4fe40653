#include "models/hf/mtp.h"

#include "models/hf/settings.h"

const struct assay_name_rule assay_mtp_names[] = {
    {"embed_tokens", ASSAY_MTP_EMBD, NULL},
    {"enorm", ASSAY_MTP_EMBD_NORM, NULL},
    {"hnorm", ASSAY_MTP_HIDDEN_NORM, NULL},
    {"eh_proj", ASSAY_MTP_PROJECTION, NULL},
    {"shared_head.norm", ASSAY_MTP_OUTPUT_NORM, NULL},
    {"shared_head.head", ASSAY_MTP_OUTPUT, NULL},
    /* Qwen's. */
    {"pre_fc_norm_embedding", ASSAY_MTP_EMBD_NORM, NULL},
    {"pre_fc_norm_hidden", ASSAY_MTP_HIDDEN_NORM, NULL},
    {"fc", ASSAY_MTP_PROJECTION, NULL},
    {"norm", ASSAY_MTP_OUTPUT_NORM, NULL},
    {0},
};

/* Qwen3-Next has an MTP layer that its config does not mention. */
void assay_read_mtp_layers(struct assay_config *config, const json_t *json)
{
    struct assay_hparams *hparams = &config->hparams;
    if (!config->mapping->mtp)
        return;
    const size_t stated = assay_config_count(
        config, json, "num_nextn_predict_layers",
        assay_config_count(config, json, "mtp_num_hidden_layers", config->n_nextn_layers));
    config->n_nextn_layers = assay_max(stated, 1);
    if (hparams->n_layers < ASSAY_MAX_LAYERS)
        hparams->n_nextn_layers =
            assay_min(config->n_nextn_layers, ASSAY_MAX_LAYERS - hparams->n_layers);
}
