/* Gemma 3's projector: SigLIP, average pooling, a norm and one matrix. */
#include "models/hf/mmproj/values.h"

enum {
    USUAL_MERGE = 4 /* which llama.cpp assumes without a key */
};

static const struct assay_mm_setting settings[] = {
    {"text_config.hidden_size", MM_TEXT_HIDDEN, .by_default = 2304},
    {"mm_tokens_per_image", MM_IMAGE_TOKENS, .by_default = 256},
    {"vision_config.num_hidden_layers", MM_LAYERS, .by_default = 12},
    {"vision_config.hidden_size", MM_HIDDEN, .by_default = 768},
    {"vision_config.intermediate_size", MM_FFN, .by_default = 3072},
    {"vision_config.num_attention_heads", MM_HEADS, .by_default = 12},
    {"vision_config.image_size", MM_IMAGE, .by_default = 224},
    {"vision_config.patch_size", MM_PATCH, .by_default = 16},
    {0},
};

static const struct assay_mm_fixed_setting fixed_settings[] = {
    {"vision_config.hidden_act", "[null, \"gelu_pytorch_tanh\"]"},
    {"vision_config.num_channels", "[null, 3]"},
    {0},
};

static int finish(struct assay_mm_config *config, const json_t *json, struct assay_error *err)
{
    size_t *sizes = config->sizes;
    const size_t patches = sizes[MM_IMAGE] / sizes[MM_PATCH],
                 tokens = assay_mm_side(sizes[MM_IMAGE_TOKENS]);
    if (!tokens || !patches || patches % tokens != 0)
        return assay_fail(err, "mm_tokens_per_image = %zu does not pool %zu by %zu patches evenly",
                          sizes[MM_IMAGE_TOKENS], patches, patches);
    sizes[MM_POSITIONS] = patches * patches;
    if (patches / tokens != USUAL_MERGE)
        assay_keys_set_u32(&config->keys, "clip.vision.projector.scale_factor", patches / tokens);
    assay_keys_set_bool(&config->keys, "clip.use_gelu", true);
    return assay_mm_write_epsilon(&config->keys, json, "vision_config.layer_norm_eps", 1e-6, err);
}

static float plus_one(float stored)
{
    return stored + 1;
}

static const struct assay_mm_transform gain_less_one = {.value = plus_one};

/* clang-format off */
static const struct assay_mm_rule tower[] = {
    {"embeddings.patch_embedding", "patch_embd", MM_WEIGHT_AND_BIAS,
     {MM_HIDDEN, MM_3, MM_PATCH, MM_PATCH}, .precision = MM_F32},
    {"embeddings.position_embedding", "position_embd", MM_WEIGHT,
     {MM_POSITIONS, MM_HIDDEN}, .precision = MM_F32},
    {"post_layernorm", "post_ln", MM_WEIGHT_AND_BIAS, .stored_shape = {MM_HIDDEN}},
    {0},
};

static const struct assay_mm_rule layer[] = {
    {"layer_norm1",        "ln1",      MM_WEIGHT_AND_BIAS, .stored_shape = {MM_HIDDEN}},
    {"self_attn.q_proj",   "attn_q",   MM_WEIGHT_AND_BIAS, .stored_shape = {MM_HIDDEN, MM_HIDDEN}},
    {"self_attn.k_proj",   "attn_k",   MM_WEIGHT_AND_BIAS, .stored_shape = {MM_HIDDEN, MM_HIDDEN}},
    {"self_attn.v_proj",   "attn_v",   MM_WEIGHT_AND_BIAS, .stored_shape = {MM_HIDDEN, MM_HIDDEN}},
    {"self_attn.out_proj", "attn_out", MM_WEIGHT_AND_BIAS, .stored_shape = {MM_HIDDEN, MM_HIDDEN}},
    {"layer_norm2",        "ln2",      MM_WEIGHT_AND_BIAS, .stored_shape = {MM_HIDDEN}},
    {"mlp.fc1",            "ffn_up",   MM_WEIGHT_AND_BIAS, .stored_shape = {MM_FFN, MM_HIDDEN}},
    {"mlp.fc2",            "ffn_down", MM_WEIGHT_AND_BIAS, .stored_shape = {MM_HIDDEN, MM_FFN}},
    {0},
};

static const struct assay_mm_rule projection[] = {
    {"mm_soft_emb_norm", "soft_emb_norm", MM_WEIGHT, {MM_HIDDEN}, .transform = &gain_less_one},
    {"mm_input_projection_weight", "input_projection.weight", MM_WHOLE_NAME,
     {MM_HIDDEN, MM_TEXT_HIDDEN}, .precision = MM_F16},
    {0},
};
/* clang-format on */

static const struct assay_mm_group groups[] = {
    {"vision_tower.", "v.", MM_1, .rules = tower},
    {"vision_tower.encoder.layers.#.", "v.blk.#.", MM_LAYERS, .rules = layer},
    {"multi_modal_projector.", "mm.", MM_1, .rules = projection},
    {0},
};

const struct assay_projector assay_projector_gemma3 = {
    .model_types = (const char *const[]){"gemma3", NULL},
    .type_key = "clip.projector_type",
    .type = "gemma3",
    .settings = settings,
    .fixed_settings = fixed_settings,
    .finish = finish,
    .groups = groups,
    .prefixes = (const char *const[]){"vision_tower.", "multi_modal_projector.", NULL},
    .unused =
        (const char *const[]){"vision_tower.head.", "vision_tower.embeddings.position_ids", NULL},
};
