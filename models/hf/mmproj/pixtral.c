/* Pixtral's projector, as Pixtral 12B has it (a LLaVA) and with Mistral 3's merger of patches. */
#include <string.h>

#include "models/hf/mmproj/values.h"

static const char break_token[] = "[IMG_BREAK]";

static const struct assay_mm_setting settings[] = {
    {"text_config.hidden_size", MM_TEXT_HIDDEN, .by_default = 4096},
    {"text_config.vocab_size", MM_VOCABULARY, .by_default = 32000},
    {"vision_config.num_hidden_layers", MM_LAYERS, .by_default = 24},
    {"vision_config.hidden_size", MM_HIDDEN, .by_default = 1024},
    {"vision_config.intermediate_size", MM_FFN, .by_default = 4096},
    {"vision_config.num_attention_heads", MM_HEADS, .by_default = 16},
    {"vision_config.image_size", MM_IMAGE, .by_default = 1024},
    {"vision_config.patch_size", MM_PATCH, .by_default = 16},
    {0},
};

static const struct assay_mm_fixed_setting fixed_settings[] = {
    {"projector_hidden_act", "[null, \"gelu\"]"},
    {"vision_config.hidden_act", "[null, \"gelu\", \"silu\"]"},
    {"vision_config.num_channels", "[null, 3]"},
    {"vision_config.rope_theta", "[null, 10000]"},
    {"vision_config.rope_parameters.rope_theta", "[null, 10000]"},
    {"vision_config.rope_parameters.rope_type", "[null, \"default\", \"axial\"]"},
    {0},
};

/* `added` is tokenizer_config.json's object by id, or tokenizer.json's array. Gives -1 for none. */
static json_int_t find_break_token(json_t *added)
{
    const char *id;
    json_t *token;
    size_t index;
    json_object_foreach (added, id, token)
        if (strcmp(assay_json_text(token, "content", ""), break_token) == 0)
            return *id && !id[strspn(id, "0123456789")] ? strtoll(id, NULL, 10) : -1;
    json_array_foreach (added, index, token)
        if (strcmp(assay_json_text(token, "content", ""), break_token) == 0 &&
            json_is_integer(json_object_get(token, "id")))
            return json_integer_value(json_object_get(token, "id"));
    return -1;
}

/* llama.cpp ends each row of an image with this token's embedding, which the projector holds. */
static int read_break_token(struct assay_mm_config *config, struct assay_error *err)
{
    static const char *const places[][2] = {{"tokenizer_config.json", "added_tokens_decoder"},
                                            {"tokenizer.json", "added_tokens"}};
    json_int_t id = -1;
    for (size_t i = 0; i < ASSAY_COUNT(places) && id < 0; i++) {
        json_t *json;
        if (assay_json_load(&json, config->folder, places[i][0], false, err) != 0)
            return -1;
        id = find_break_token(json_object_get(json, places[i][1]));
        json_decref(json);
    }
    if (id < 0 || (size_t)id >= config->sizes[MM_VOCABULARY])
        return assay_fail(err,
                          "Pixtral needs the token %s, and neither tokenizer_config.json nor "
                          "tokenizer.json has it within vocab_size",
                          break_token);
    config->sizes[MM_BREAK_TOKEN] = (size_t)id;
    return 0;
}

static int finish_encoder(struct assay_mm_config *config, const json_t *json,
                          struct assay_error *err)
{
    const char *activation =
        assay_json_text(json_object_get(json, "vision_config"), "hidden_act", "gelu");
    if (config->sizes[MM_HEAD_DIM] % 4 != 0)
        return assay_fail(err, "RoPE over an image needs a head_dim divisible by 4, not %zu",
                          config->sizes[MM_HEAD_DIM]);
    assay_keys_set_bool(&config->keys,
                        strcmp(activation, "silu") == 0 ? "clip.use_silu" : "clip.use_gelu", true);
    assay_keys_set_f32(&config->keys, "clip.vision.attention.layer_norm_epsilon", 1e-5);
    return read_break_token(config, err);
}

static int finish_llava(struct assay_mm_config *config, const json_t *json, struct assay_error *err)
{
    static const struct assay_mm_fixed_setting fixed[] = {
        {"vision_config.model_type", "[\"pixtral\"]"},
        {"vision_feature_layer", "[-1]"},
        {"vision_feature_select_strategy", "[\"full\"]"},
        {0},
    };
    static const struct assay_mm_setting own[] = {
        {"multimodal_projector_bias", MM_HAS_BIASES, .by_default = 1, .is_switch = true},
        {0},
    };
    if (assay_mm_check_fixed(json, fixed, err) != 0 ||
        assay_mm_read_settings(config->sizes, json, own, err) != 0)
        return -1;
    return finish_encoder(config, json, err);
}

static int finish_mistral3(struct assay_mm_config *config, const json_t *json,
                           struct assay_error *err)
{
    static const struct assay_mm_fixed_setting fixed[] = {
        {"vision_config.model_type", "[null, \"pixtral\"]"},
        {"vision_feature_layer", "[null, -1]"},
        {0},
    };
    static const struct assay_mm_setting own[] = {
        {"multimodal_projector_bias", MM_HAS_BIASES, .is_switch = true},
        {"spatial_merge_size", MM_MERGE, .by_default = 2},
        {0},
    };
    size_t *sizes = config->sizes;
    if (assay_mm_check_fixed(json, fixed, err) != 0 ||
        assay_mm_read_settings(sizes, json, own, err) != 0)
        return -1;
    sizes[MM_HAS_MERGER] = 1;
    sizes[MM_MERGED_HIDDEN] = sizes[MM_HIDDEN] * sizes[MM_MERGE] * sizes[MM_MERGE];
    assay_keys_set_u32(&config->keys, "clip.vision.spatial_merge_size", sizes[MM_MERGE]);
    return finish_encoder(config, json, err);
}

/* Transformers' RoPE pairs the two halves of a head, and llama.cpp's pairs neighbours. */
static size_t in_halves(size_t index, const size_t *sizes)
{
    const size_t cols = sizes[MM_HIDDEN], row = index / cols, within = row % sizes[MM_HEAD_DIM];
    return (row - within + within % 2 * (sizes[MM_HEAD_DIM] / 2) + within / 2) * cols +
           index % cols;
}

static size_t in_break_token(size_t index, const size_t *sizes)
{
    return sizes[MM_BREAK_TOKEN] * sizes[MM_TEXT_HIDDEN] + index;
}

static const struct assay_mm_transform pairs = {.stored_index = in_halves};
static const struct assay_mm_transform one_token = {{MM_TEXT_HIDDEN},
                                                    .stored_index = in_break_token};

/* clang-format off */
static const struct assay_mm_rule inputs[] = {
    {"vision_tower.patch_conv", "patch_embd", MM_WEIGHT,
     {MM_HIDDEN, MM_3, MM_PATCH, MM_PATCH}, .precision = MM_F16_OR_F32},
    {"vision_tower.ln_pre", "pre_ln", .stored_shape = {MM_HIDDEN}},
    {"language_model.embed_tokens.weight", "token_embd.img_break", MM_WHOLE_NAME,
     {MM_VOCABULARY, MM_TEXT_HIDDEN}, .transform = &one_token},
    {0},
};

static const struct assay_mm_rule layer[] = {
    {"attention_norm",         "ln1",      .stored_shape = {MM_HIDDEN}},
    {"attention.q_proj",       "attn_q",   .stored_shape = {MM_HIDDEN, MM_HIDDEN}, .transform = &pairs},
    {"attention.k_proj",       "attn_k",   .stored_shape = {MM_HIDDEN, MM_HIDDEN}, .transform = &pairs},
    {"attention.v_proj",       "attn_v",   .stored_shape = {MM_HIDDEN, MM_HIDDEN}},
    {"attention.o_proj",       "attn_out", .stored_shape = {MM_HIDDEN, MM_HIDDEN}},
    {"ffn_norm",               "ln2",      .stored_shape = {MM_HIDDEN}},
    {"feed_forward.gate_proj", "ffn_gate", .stored_shape = {MM_FFN, MM_HIDDEN}},
    {"feed_forward.up_proj",   "ffn_up",   .stored_shape = {MM_FFN, MM_HIDDEN}},
    {"feed_forward.down_proj", "ffn_down", .stored_shape = {MM_HIDDEN, MM_FFN}},
    {0},
};

static const struct assay_mm_rule merger[] = {
    {"norm", "input_norm", .stored_shape = {MM_HIDDEN}},
    {"patch_merger.merging_layer", "patch_merger", MM_WEIGHT,
     {MM_HIDDEN, MM_MERGED_HIDDEN}, .precision = MM_F16_OR_F32},
    {0},
};

static const struct assay_mm_rule matrices[] = {
    {"linear_1", "1", .stored_shape = {MM_TEXT_HIDDEN, MM_HIDDEN}},
    {"linear_2", "2", .stored_shape = {MM_TEXT_HIDDEN, MM_TEXT_HIDDEN}},
    {0},
};

static const struct assay_mm_rule biases[] = {
    {"linear_1.bias", "1.bias", MM_WHOLE_NAME, .stored_shape = {MM_TEXT_HIDDEN}},
    {"linear_2.bias", "2.bias", MM_WHOLE_NAME, .stored_shape = {MM_TEXT_HIDDEN}},
    {0},
};
/* clang-format on */

static const struct assay_mm_group groups[] = {
    {"", "v.", MM_1, .rules = inputs},
    {"vision_tower.transformer.layers.#.", "v.blk.#.", MM_LAYERS, .rules = layer},
    {"multi_modal_projector.", "mm.", MM_HAS_MERGER, .rules = merger},
    {"multi_modal_projector.", "mm.", MM_1, .rules = matrices},
    {"multi_modal_projector.", "mm.", MM_HAS_BIASES, .rules = biases},
    {0},
};

static const char *const prefixes[] = {"vision_tower.", "multi_modal_projector.", NULL};
static const char *const unused[] = {"vision_tower.patch_positional_embedding.", NULL};

const struct assay_projector assay_projector_pixtral = {
    .model_types = (const char *const[]){"llava", NULL},
    .type_key = "clip.projector_type",
    .type = "pixtral",
    .settings = settings,
    .fixed_settings = fixed_settings,
    .finish = finish_llava,
    .groups = groups,
    .prefixes = prefixes,
    .unused = unused,
};

const struct assay_projector assay_projector_mistral3 = {
    .model_types = (const char *const[]){"mistral3", NULL},
    .type_key = "clip.projector_type",
    .type = "pixtral",
    .settings = settings,
    .fixed_settings = fixed_settings,
    .finish = finish_mistral3,
    .groups = groups,
    .prefixes = prefixes,
    .unused = unused,
};
