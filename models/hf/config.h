/* What a checkpoint's config.json says, once it has been read. */
#ifndef ASSAY_MODELS_HF_CONFIG_H
#define ASSAY_MODELS_HF_CONFIG_H

#include "base/json.h"
#include "engine/hparams.h"
#include "models/hf/quantization.h"

/* How an embedding model pools its tokens. The numbers are those of the key pooling_type. */
enum assay_pooling {
    ASSAY_NO_POOLING,
    ASSAY_MEAN_POOLING,
    ASSAY_FIRST_TOKEN_POOLING,
    ASSAY_LAST_TOKEN_POOLING,
};

struct assay_config {
    const struct assay_hf_class *hf;
    const struct assay_hf_mapping *mapping;
    struct assay_hparams hparams;
    struct assay_quantization quantization;
    enum assay_pooling pooling; /* from the files beside config.json */
    char weights_file[256];     /* the setting transformers_weights; usually empty */
    bool wrapped;               /* in a multimodal model */
    bool tied;                  /* the embedding is the head too */
    size_t n_nextn_layers;      /* that may follow the last; the hparams count those converted */
    double query_gain;          /* folded into the norm of the queries */
    /* Whether Transformers would use tensors that the family may have or lack. */
    bool attention_biases, mlp_biases;
    bool qk_norms;
    bool gainless_qk_norms; /* GGUF then holds gains of query_gain and of 1 */
    bool without_router_biases, without_attention_gate;
    bool keys_are_values; /* in the full layers */
    /* What each pair's frequency is divided by, which GGUF holds as tensors. LongRoPE has two. */
    struct assay_rope_divisors {
        const char *name; /* of the tensor; NULL if there is none */
        float values[ASSAY_MAX_HEAD / 2];
    } rope_divisors[2];

    char caveats[8][256]; /* sentences for caveats.h */
    size_t caveat_count;
    struct assay_error malformed; /* the first setting of the wrong kind, if its status is set */
};

#endif
