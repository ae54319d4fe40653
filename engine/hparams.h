/* A model's sizes and constants, what each layer is made of, and the GGUF keys that hold them. */
#ifndef ASSAY_ENGINE_HPARAMS_H
#define ASSAY_ENGINE_HPARAMS_H

#include "engine/family.h"
#include "gguf/keys.h"

enum {
    ASSAY_MAX_LAYERS = 512
};

enum assay_rope_scaling {
    ASSAY_UNSCALED,
    ASSAY_LINEAR,
    ASSAY_YARN,
};

struct assay_rope {
    size_t dims; /* rotated, of each head */
    double base;
    enum assay_rope_scaling scaling;
    double factor;
    size_t original_context; /* for YaRN */
    /* If not 0, YaRN leaves the angles' length alone, and scores are multiplied by
     * (1 + this * log(factor))^2. */
    double log_multiplier;
};

/* Multipliers that are not folded into the weights. */
struct assay_scales {
    double embedding;
    double residual; /* of each branch, before it is added */
    double attention;
    double logit_divisor;
};

struct assay_moe {
    size_t width, shared_width;
    size_t dense_layers; /* before the first with experts */
    struct assay_gating gating;
    double scale;
};

/* Multi-head latent attention (DeepSeek, 2024). RoPE turns the last values of each head. */
struct assay_mla_hparams {
    size_t query_rank; /* 0 if queries are made in one step */
    size_t rank, value_size;
    bool expanded; /* the cache holds every head's keys and values, as older files have it */
};

struct assay_delta_net {
    size_t taps, size, key_heads, value_heads;
};

/* What a family has no trait for is 0. */
struct assay_hparams {
    const struct assay_family *family;
    size_t n_layers, hidden_dim, ffn_dim;
    size_t n_heads, n_kv_heads, head_dim;
    size_t vocab_size, n_ctx_train;
    size_t n_experts, n_experts_used; /* 0 in a dense model */
    struct assay_moe moe;
    struct assay_scales scales;
    double epsilon, logit_cap;
    struct assay_rope rope;

    /* A local layer has a sliding window, or a delta net. With a period, all are local but the last
     * of each run of that many. */
    size_t period;
    bool local[ASSAY_MAX_LAYERS];
    struct {
        size_t window, n_kv_heads, head_dim;
        struct assay_rope rope;
    } sliding;
    struct assay_delta_net delta;
    struct assay_mla_hparams mla;

    /* The last layers may borrow the keys and values of the two before them. */
    size_t n_kv_shared_layers, kv_shared_ffn_dim;
    size_t layer_input_dim; /* of what each layer gets from the embedding */
    size_t n_nextn_layers;  /* after the last, for predicting several tokens; they are not run */
};

static inline bool assay_has_trait(const struct assay_hparams *hparams, enum assay_trait trait)
{
    return hparams->family->traits & trait;
}

struct assay_layer {
    bool slides, recurs;
    size_t n_kv_heads, head_dim, ffn_dim;
    size_t owner; /* the layer that fills its cache */
    bool shares_kv;
};

struct assay_layer assay_layer_of(const struct assay_hparams *hparams, size_t layer);

/* Outside the layers, `layer` is 0. */
size_t assay_hparams_dim(const struct assay_hparams *hparams, enum assay_dim dim, size_t layer);
enum assay_presence assay_presence_of(const struct assay_hparams *hparams, enum assay_role role,
                                      size_t layer);

/* Zeros, but for the family and its defaults. */
void assay_hparams_begin(struct assay_hparams *hparams, const struct assay_family *family);

/* Fills in what follows from the rest. Refuses sizes that contradict each other or that the engine
 * cannot run. */
int assay_hparams_settle(struct assay_hparams *hparams, struct assay_error *err);

/* Reads and checks a hparams. Refuses any key that engine/known_keys.h does not let pass. */
int assay_hparams_read(struct assay_hparams *hparams, const struct assay_keys *keys,
                       struct assay_error *err);

/* Sets general.architecture and the family's own keys, with the types that llama.cpp demands. */
void assay_hparams_write(struct assay_keys *keys, const struct assay_hparams *hparams);

#endif
