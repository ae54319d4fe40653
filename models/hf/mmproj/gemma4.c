/* Gemma 4's projector: gemma4v for images and, in the small models, gemma4a for sound. */
#include "base/elementary.h"
#include "models/hf/mmproj/values.h"

enum {
    USUAL_MERGE = 3,          /* which llama.cpp assumes without a key */
    NOMINAL_IMAGE_SIZE = 224, /* it needs the key, though images keep their own size */
    MEL_BINS = 128,
};

static const struct assay_mm_setting settings[] = {
    {"text_config.hidden_size", MM_TEXT_HIDDEN, .by_default = 2304},
    {"vision_config.num_hidden_layers", MM_LAYERS, .by_default = 16},
    {"vision_config.hidden_size", MM_HIDDEN, .by_default = 768},
    {"vision_config.intermediate_size", MM_FFN, .by_default = 3072},
    {"vision_config.num_attention_heads", MM_HEADS, .by_default = 12},
    {"vision_config.patch_size", MM_PATCH, .by_default = 16},
    {"vision_config.position_embedding_size", MM_POSITIONS, .by_default = 10240},
    {"vision_config.pooling_kernel_size", MM_MERGE, .by_default = USUAL_MERGE},
    {"vision_config.use_clipped_linears", MM_HAS_CLIPPING, .is_switch = true},
    {"vision_config.standardize", MM_HAS_STANDARDIZATION, .is_switch = true},
    {0},
};

static const struct assay_mm_setting audio_settings[] = {
    {"audio_config.num_hidden_layers", MM_AUDIO_LAYERS, .by_default = 12},
    {"audio_config.hidden_size", MM_AUDIO_HIDDEN, .by_default = 1024},
    {"audio_config.num_attention_heads", MM_AUDIO_HEADS, .by_default = 8},
    {"audio_config.conv_kernel_size", MM_AUDIO_KERNEL, .by_default = 5},
    {"audio_config.subsampling_conv_channels.0", MM_AUDIO_CHANNELS_0, .by_default = 128},
    {"audio_config.subsampling_conv_channels.1", MM_AUDIO_CHANNELS_1, .by_default = 32},
    {"audio_config.output_proj_dims", MM_AUDIO_OUTPUT, .by_default = 1536},
    {"audio_config.use_clipped_linears", MM_AUDIO_HAS_CLIPPING, .by_default = 1, .is_switch = true},
    {0},
};

static const struct assay_mm_fixed_setting fixed_settings[] = {
    {"vision_config.hidden_activation", "[null, \"gelu_pytorch_tanh\"]"},
    {"vision_config.rope_parameters.rope_theta", "[null, 100]"},
    {"vision_config.rope_parameters.rope_type", "[null, \"default\", \"axial\"]"},
    {"audio_config.hidden_act", "[null, \"silu\"]"},
    {"audio_config.conv_kernel_size", "[null, 5]"},
    {"audio_config.residual_weight", "[null, 0.5]"},
    {"audio_config.attention_chunk_size", "[null, 12]"},
    {"audio_config.attention_context_left", "[null, 13]"},
    {"audio_config.attention_context_right", "[null, 0]"},
    {"audio_config.attention_logit_cap", "[null, 50]"},
    {"audio_config.gradient_clipping", "[null, 1e10]"},
    {"audio_config.rms_norm_eps", "[null, 1e-6]"},
    {"audio_config.input_feat_size", "[null, 128]"},
    {0},
};

static int add_audio(struct assay_mm_config *config, const json_t *json, struct assay_error *err)
{
    size_t *sizes = config->sizes;
    struct assay_keys *keys = &config->keys;
    if (assay_mm_read_settings(sizes, json, audio_settings, err) != 0)
        return -1;
    if (sizes[MM_AUDIO_LAYERS] > ASSAY_MAX_ENCODER_LAYERS)
        return assay_mm_refuse(json, "audio_config.num_hidden_layers", err);
    if (sizes[MM_AUDIO_HIDDEN] % sizes[MM_AUDIO_HEADS] != 0)
        return assay_mm_refuse(json, "audio_config.num_attention_heads", err);
    sizes[MM_HAS_AUDIO] = 1;
    sizes[MM_AUDIO_HEAD_DIM] = sizes[MM_AUDIO_HIDDEN] / sizes[MM_AUDIO_HEADS];
    sizes[MM_AUDIO_GATED] = 2 * sizes[MM_AUDIO_HIDDEN];
    sizes[MM_AUDIO_FFN] = 4 * sizes[MM_AUDIO_HIDDEN];
    sizes[MM_AUDIO_SUBSAMPLED] = MEL_BINS / 4 * sizes[MM_AUDIO_CHANNELS_1];

    assay_keys_set_bool(keys, "clip.has_audio_encoder", true);
    assay_keys_set_text(keys, "clip.audio.projector_type", "gemma4a");
    assay_keys_set_u32(keys, "clip.audio.projection_dim", sizes[MM_TEXT_HIDDEN]);
    assay_keys_set_u32(keys, "clip.audio.embedding_length", sizes[MM_AUDIO_HIDDEN]);
    assay_keys_set_u32(keys, "clip.audio.feed_forward_length", sizes[MM_AUDIO_FFN]);
    assay_keys_set_u32(keys, "clip.audio.block_count", sizes[MM_AUDIO_LAYERS]);
    assay_keys_set_u32(keys, "clip.audio.attention.head_count", sizes[MM_AUDIO_HEADS]);
    assay_keys_set_u32(keys, "clip.audio.num_mel_bins", MEL_BINS);
    assay_keys_set_f32(keys, "clip.audio.attention.layer_norm_epsilon", 1e-6);
    return 0;
}

static int finish(struct assay_mm_config *config, const json_t *json, struct assay_error *err)
{
    size_t *sizes = config->sizes;
    sizes[MM_IMAGE] = NOMINAL_IMAGE_SIZE;
    sizes[MM_PATCH_VALUES] = 3 * sizes[MM_PATCH] * sizes[MM_PATCH];
    if (sizes[MM_MERGE] != USUAL_MERGE)
        assay_keys_set_u32(&config->keys, "clip.vision.projector.scale_factor", sizes[MM_MERGE]);
    assay_keys_set_bool(&config->keys, "clip.use_gelu", true);
    if (assay_mm_write_epsilon(&config->keys, json, "vision_config.rms_norm_eps", 1e-6, err) != 0)
        return -1;
    if (!assay_json_member(json, "audio_config"))
        return 0;
    return add_audio(config, json, err);
}

/* A stored row has the colours of each pixel together, and a convolution has a plane for each. */
static size_t in_pixels(size_t index, const size_t *sizes)
{
    const size_t pixels = sizes[MM_PATCH] * sizes[MM_PATCH], within = index % (3 * pixels);
    return index - within + within % pixels * 3 + within / pixels;
}

/* log(1 + e^x). Below -18, 1 + e^x would lose more digits than the result has. */
static float softplus(float x)
{
    if (!(x < 20 && x > -200))
        return x < 0 ? 0 : x;
    return (float)(x < -18 ? assay_exp(x) : assay_log(1 + assay_exp(x)));
}

static const struct assay_mm_transform convolution = {{MM_HIDDEN, MM_3, MM_PATCH, MM_PATCH},
                                                      .stored_index = in_pixels};
static const struct assay_mm_transform depthwise = {.shape = {MM_AUDIO_HIDDEN, MM_AUDIO_KERNEL}};
static const struct assay_mm_transform positive = {.value = softplus};

/* clang-format off */
static const struct assay_mm_rule vision[] = {
    {"vision_tower.patch_embedder.input_proj", "v.patch_embd", MM_WEIGHT,
     {MM_HIDDEN, MM_PATCH_VALUES}, MM_F16_OR_F32, &convolution},
    {"vision_tower.patch_embedder.position_embedding_table", "v.position_embd.weight",
     MM_WHOLE_NAME, {MM_2, MM_POSITIONS, MM_HIDDEN}, .precision = MM_F32},
    {"embed_vision.embedding_projection", "mm.input_projection",
     .stored_shape = {MM_TEXT_HIDDEN, MM_HIDDEN}},
    {0},
};

static const struct assay_mm_rule vision_layer[] = {
    {"input_layernorm",            "ln1",            .stored_shape = {MM_HIDDEN}},
    {"self_attn.q_norm",           "attn_q_norm",    .stored_shape = {MM_HEAD_DIM}},
    {"self_attn.k_norm",           "attn_k_norm",    .stored_shape = {MM_HEAD_DIM}},
    {"post_attention_layernorm",   "attn_post_norm", .stored_shape = {MM_HIDDEN}},
    {"pre_feedforward_layernorm",  "ln2",            .stored_shape = {MM_HIDDEN}},
    {"post_feedforward_layernorm", "ffn_post_norm",  .stored_shape = {MM_HIDDEN}},
    {"self_attn.q_proj", "attn_q",   MM_CLIPPED, .stored_shape = {MM_HIDDEN, MM_HIDDEN}},
    {"self_attn.k_proj", "attn_k",   MM_CLIPPED, .stored_shape = {MM_HIDDEN, MM_HIDDEN}},
    {"self_attn.v_proj", "attn_v",   MM_CLIPPED, .stored_shape = {MM_HIDDEN, MM_HIDDEN}},
    {"self_attn.o_proj", "attn_out", MM_CLIPPED, .stored_shape = {MM_HIDDEN, MM_HIDDEN}},
    {"mlp.gate_proj",    "ffn_gate", MM_CLIPPED, .stored_shape = {MM_FFN, MM_HIDDEN}},
    {"mlp.up_proj",      "ffn_up",   MM_CLIPPED, .stored_shape = {MM_FFN, MM_HIDDEN}},
    {"mlp.down_proj",    "ffn_down", MM_CLIPPED, .stored_shape = {MM_HIDDEN, MM_FFN}},
    {0},
};

static const struct assay_mm_rule standardization[] = {
    {"std_bias",  "std_bias",  MM_WHOLE_NAME, .stored_shape = {MM_HIDDEN}},
    {"std_scale", "std_scale", MM_WHOLE_NAME, .stored_shape = {MM_HIDDEN}},
    {0},
};

static const struct assay_mm_rule subsampling[] = {
    {"layer0.conv", "conv1d.0", MM_WEIGHT,
     {MM_AUDIO_CHANNELS_0, MM_1, MM_3, MM_3}, .precision = MM_F32},
    {"layer0.norm", "conv1d.0.norm", .stored_shape = {MM_AUDIO_CHANNELS_0}},
    {"layer1.conv", "conv1d.1", MM_WEIGHT,
     {MM_AUDIO_CHANNELS_1, MM_AUDIO_CHANNELS_0, MM_3, MM_3}, .precision = MM_F32},
    {"layer1.norm", "conv1d.1.norm", .stored_shape = {MM_AUDIO_CHANNELS_1}},
    {"input_proj_linear", "input_projection", MM_WEIGHT,
     {MM_AUDIO_HIDDEN, MM_AUDIO_SUBSAMPLED}, .precision = MM_F32},
    {0},
};

/* The converter swaps the names of the convolution's two norms, and llama.cpp swaps them back. */
static const struct assay_mm_rule audio_layer[] = {
    {"feed_forward1.pre_layer_norm",  "ffn_norm",        .stored_shape = {MM_AUDIO_HIDDEN}},
    {"feed_forward1.post_layer_norm", "ffn_post_norm",   .stored_shape = {MM_AUDIO_HIDDEN}},
    {"norm_pre_attn",                 "attn_pre_norm",   .stored_shape = {MM_AUDIO_HIDDEN}},
    {"norm_post_attn",                "attn_post_norm",  .stored_shape = {MM_AUDIO_HIDDEN}},
    {"lconv1d.pre_layer_norm",        "conv_norm",       .stored_shape = {MM_AUDIO_HIDDEN}},
    {"lconv1d.conv_norm",             "norm_conv",       .stored_shape = {MM_AUDIO_HIDDEN}},
    {"feed_forward2.pre_layer_norm",  "ffn_norm_1",      .stored_shape = {MM_AUDIO_HIDDEN}},
    {"feed_forward2.post_layer_norm", "ffn_post_norm_1", .stored_shape = {MM_AUDIO_HIDDEN}},
    {"norm_out",                      "ln2",             .stored_shape = {MM_AUDIO_HIDDEN}},
    {"feed_forward1.ffw_layer_1", "ffn_up",     MM_CLIPPED, .stored_shape = {MM_AUDIO_FFN, MM_AUDIO_HIDDEN}},
    {"feed_forward1.ffw_layer_2", "ffn_down",   MM_CLIPPED, .stored_shape = {MM_AUDIO_HIDDEN, MM_AUDIO_FFN}},
    {"self_attn.q_proj",          "attn_q",     MM_CLIPPED, .stored_shape = {MM_AUDIO_HIDDEN, MM_AUDIO_HIDDEN}},
    {"self_attn.k_proj",          "attn_k",     MM_CLIPPED, .stored_shape = {MM_AUDIO_HIDDEN, MM_AUDIO_HIDDEN}},
    {"self_attn.v_proj",          "attn_v",     MM_CLIPPED, .stored_shape = {MM_AUDIO_HIDDEN, MM_AUDIO_HIDDEN}},
    {"self_attn.relative_k_proj", "attn_k_rel", MM_WEIGHT,  .stored_shape = {MM_AUDIO_HIDDEN, MM_AUDIO_HIDDEN}},
    {"self_attn.post",            "attn_out",   MM_CLIPPED, .stored_shape = {MM_AUDIO_HIDDEN, MM_AUDIO_HIDDEN}},
    {"lconv1d.linear_start",      "conv_pw1",   MM_CLIPPED, .stored_shape = {MM_AUDIO_GATED, MM_AUDIO_HIDDEN}},
    {"lconv1d.linear_end",        "conv_pw2",   MM_CLIPPED, .stored_shape = {MM_AUDIO_HIDDEN, MM_AUDIO_HIDDEN}},
    {"feed_forward2.ffw_layer_1", "ffn_up_1",   MM_CLIPPED, .stored_shape = {MM_AUDIO_FFN, MM_AUDIO_HIDDEN}},
    {"feed_forward2.ffw_layer_2", "ffn_down_1", MM_CLIPPED, .stored_shape = {MM_AUDIO_HIDDEN, MM_AUDIO_FFN}},
    {"self_attn.per_dim_scale", "per_dim_scale.weight", MM_WHOLE_NAME,
     {MM_AUDIO_HEAD_DIM}, .transform = &positive},
    {"lconv1d.depthwise_conv1d", "conv_dw", MM_WEIGHT,
     {MM_AUDIO_HIDDEN, MM_1, MM_AUDIO_KERNEL}, MM_F32, &depthwise},
    {0},
};

static const struct assay_mm_rule audio_output[] = {
    {"audio_tower.output_proj", "a.pre_encode.out", MM_WEIGHT_AND_BIAS,
     .stored_shape = {MM_AUDIO_OUTPUT, MM_AUDIO_HIDDEN}},
    {"embed_audio.embedding_projection", "mm.a.input_projection",
     .stored_shape = {MM_TEXT_HIDDEN, MM_AUDIO_OUTPUT}},
    {0},
};
/* clang-format on */

static const struct assay_mm_group groups[] = {
    {"", "", MM_1, .rules = vision},
    {"vision_tower.encoder.layers.#.", "v.blk.#.", MM_LAYERS, .rules = vision_layer,
     .has_clipping = MM_HAS_CLIPPING},
    {"vision_tower.", "v.", MM_HAS_STANDARDIZATION, .rules = standardization},
    {"audio_tower.subsample_conv_projection.", "a.", MM_HAS_AUDIO, .rules = subsampling},
    {"audio_tower.layers.#.", "a.blk.#.", MM_AUDIO_LAYERS, .rules = audio_layer,
     .has_clipping = MM_AUDIO_HAS_CLIPPING},
    {"", "", MM_HAS_AUDIO, .rules = audio_output},
    {0},
};

const struct assay_projector assay_projector_gemma4 = {
    .model_types = (const char *const[]){"gemma4", NULL},
    .type_key = "clip.vision.projector_type",
    .type = "gemma4v",
    .settings = settings,
    .fixed_settings = fixed_settings,
    .finish = finish,
    .groups = groups,
    .prefixes = (const char *const[]){"vision_tower.", "embed_vision.", "audio_tower.",
                                      "embed_audio.", NULL},
    .unused = (const char *const[]){NULL},
};
