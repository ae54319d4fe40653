#include "quantize/convert/config.h"

#include <math.h>
#include <string.h>

#include "base/elementary.h"
#include "engine/rope.h"
#include "quantize/convert/dialects.h"

double assay_config_real(const json_t *json, const char *name, double otherwise)
{
    const json_t *value = assay_json_member(json, name);
    return !value                   ? otherwise
           : json_is_boolean(value) ? json_is_true(value)
                                    : assay_json_real(json, name);
}

size_t assay_config_count(const json_t *json, const char *name, size_t otherwise)
{
    double value = assay_config_real(json, name, (double)otherwise);
    return value >= 0 && value <= UINT32_MAX && value == floor(value) ? (size_t)value : 0;
}

int assay_config_refuse(const json_t *json, const char *name, struct assay_error *err)
{
    char *value = json_dumps(json_object_get(json, name), JSON_ENCODE_ANY | JSON_REAL_PRECISION(7));
    assay_fail(err, "the setting %s = %.200s is not supported", name, value ? value : "?");
    free(value);
    return -1;
}

int assay_config_expect(const json_t *json, const char *name, double only, struct assay_error *err)
{
    return fabs(assay_config_real(json, name, only) - only) < 1e-6
               ? 0
               : assay_config_refuse(json, name, err);
}

int assay_config_activation(const struct assay_config *config, const json_t *json,
                            struct assay_error *err)
{
    static const char *const silus[] = {"silu", "swish", NULL}, *const tanh_gelus[] = {
                                                                    "gelu_new", "gelu_pytorch_tanh",
                                                                    "gelu_fast", NULL};
    const bool gelu = config->shape.family->activation == ASSAY_GELU;
    const char *name = config->shape.family == &assay_gpt2 ? "activation_function"
                       : gelu                              ? "hidden_activation"
                                                           : "hidden_act";
    for (const char *const *known = gelu ? tanh_gelus : silus; *known; known++)
        if (strcasecmp(assay_json_text(json, name, ""), *known) == 0)
            return 0;
    return assay_json_member(json, name) ? assay_config_refuse(json, name, err) : 0;
}

bool assay_is_full_layer(const json_t *kinds, size_t layer)
{
    return strcasecmp(assay_json_bytes(json_array_get(kinds, layer)).data, "full_attention") == 0;
}

int assay_config_period(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    struct assay_shape *shape = &config->shape;
    const json_t *kinds = json_object_get(json, "layer_types");
    const size_t count = json_array_size(kinds);
    size_t first = 0;
    while (first < count && !assay_is_full_layer(kinds, first))
        first++;
    if (first < count || shape->period <= count)
        shape->period = first + 1;
    for (size_t layer = 0; layer < count; layer++)
        if (assay_is_full_layer(kinds, layer) != ((layer + 1) % shape->period == 0))
            return assay_config_refuse(json, "layer_types", err);
    return 0;
}

static int read_llama3(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    const struct assay_rope *rope = &config->shape.rope;
    double factor = assay_config_real(json, "factor", 8),
           low = assay_config_real(json, "low_freq_factor", 1);
    double high = assay_config_real(json, "high_freq_factor", 4);
    if (!(factor > 0 && high >= low))
        return assay_fail(err, "the llama3 RoPE settings are out of range");
    config->has_rope_divisors = true;
    for (size_t j = 0; j < assay_min(rope->dims / 2, ASSAY_COUNT(config->rope_divisors)); j++) {
        double turns =
            (double)rope->original_context * assay_rope_frequency(rope, j) / (2 * ASSAY_PI);
        double spared = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
        config->rope_divisors[j] = (float)(1 / (spared + (1 - spared) / factor));
    }
    return 0;
}

/* llama.cpp's YaRN has these built in. */
static int check_yarn(const struct assay_rope *rope, const json_t *json, struct assay_error *err)
{
    const struct {
        const char *name;
        double only;
    } fixed[] = {
        {"beta_fast", 32},
        {"beta_slow", 1},
        {"truncate", true},
        {"mscale_all_dim", 0},
        {"attention_factor", 1 + 0.1 * assay_log(fmax(rope->factor, 1))},
    };
    for (size_t i = 0; i < ASSAY_COUNT(fixed); i++)
        if (assay_config_expect(json, fixed[i].name, fixed[i].only, err) != 0)
            return -1;
    return 0;
}

json_t *assay_config_rope_settings(const json_t *json)
{
    json_t *older = assay_json_member(json, "rope_scaling");
    return json_object_size(older) ? older : assay_json_member(json, "rope_parameters");
}

int assay_config_rope(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    struct assay_shape *shape = &config->shape;
    const json_t *settings = assay_config_rope_settings(json),
                 *newer = assay_json_member(json, "rope_parameters");
    const char *kind =
        assay_json_text(settings, "rope_type", assay_json_text(settings, "type", "default"));
    double base =
        assay_config_real(newer, "rope_theta", assay_config_real(json, "rope_theta", 10000));
    size_t original =
        assay_config_count(settings, "original_max_position_embeddings", shape->context);
    shape->rope = (struct assay_rope){
        .dims = shape->head_size,
        .base = assay_config_real(settings, "rope_theta", base),
        .factor = 1,
        .original_context = assay_config_count(json, "original_max_position_embeddings", original),
    };
    if (assay_config_expect(json, "partial_rotary_factor", 1, err) != 0 ||
        assay_config_expect(settings, "partial_rotary_factor", 1, err) != 0)
        return -1;
    if (strcasecmp(kind, "default") == 0)
        return 0;
    if (strcasecmp(kind, "llama3") == 0)
        return read_llama3(config, settings, err);
    if (strcasecmp(kind, "linear") != 0 && strcasecmp(kind, "yarn") != 0)
        return assay_fail(err, "RoPE scaling of the kind '%s' is not supported", kind);
    shape->rope.scaling = strcasecmp(kind, "yarn") == 0 ? ASSAY_YARN : ASSAY_LINEAR;
    shape->rope.factor = assay_config_real(settings, "factor", NAN);
    return shape->rope.scaling == ASSAY_YARN ? check_yarn(&shape->rope, settings, err) : 0;
}

/* FP8 is known by its scales and MXFP4 by its tensors' names, and each is checked with those. */
static int read_quantization(struct assay_config *config, const json_t *json,
                             struct assay_error *err)
{
    const json_t *settings = assay_json_member(json, "quantization_config"),
                 *tile = json_object_get(settings, "weight_block_size");
    const char *method = assay_json_text(settings, "quant_method", "unnamed method");
    for (size_t i = 0; i < 2; i++) {
        const json_int_t size = json_integer_value(json_array_get(tile, i));
        config->tile[i] = size > 0 && size <= INT32_MAX ? (size_t)size : 0;
    }
    if (!settings || (strcasecmp(method, "fp8") == 0 && config->tile[0] && config->tile[1]) ||
        (strcasecmp(method, "mxfp4") == 0 && config->dialect == &assay_gpt_oss_dialect))
        return 0;
    return assay_fail(err,
                      "the checkpoint is already quantized (quantization_config: %s), which is not "
                      "supported; only FP8 in blocks and gpt-oss's MXFP4 are",
                      method);
}

/* The text model's settings, with the dialect's defaults. */
static json_t *text_settings(json_t *json, const struct assay_dialect *dialect)
{
    json_t *text = json_object_get(json, "text_config"),
           *tied = json_object_get(json, "tie_word_embeddings"),
           *defaults = dialect->defaults ? json_loads(dialect->defaults, 0, NULL) : NULL;
    if (!dialect->wrapper_type || !json_is_object(text))
        text = json;
    else if (tied)
        json_object_set(text, "tie_word_embeddings", tied);
    json_object_update_missing(text, defaults);
    json_decref(defaults);
    return text;
}

/* The flags of which either value is supported. No later check would refuse a meaningless one. */
static const char *const free_flags[] = {"tie_word_embeddings", "norm_topk_prob",
                                         "attention_k_eq_v",    "use_double_wide_mlp",
                                         "enable_moe_block",    NULL};

static int interpret(struct assay_config *config, json_t *json, struct assay_error *err)
{
    const struct assay_dialect *dialect = assay_dialect_of(json, err);
    *config = (struct assay_config){.dialect = dialect};
    if (!dialect)
        return assay_fail_unrunnable(err);
    json_t *text = text_settings(json, dialect);
    if (assay_json_check_flags(text, free_flags, err) != 0)
        return -1;
    assay_shape_begin(&config->shape, dialect->family);
    if (read_quantization(config, json, err) != 0 || dialect->read(config, text, err) != 0)
        return assay_fail_unrunnable(err);
    return assay_shape_settle(&config->shape, err);
}

int assay_config_read(struct assay_config *config, const char *folder, struct assay_error *err)
{
    json_t *json;
    if (assay_json_load_config(&json, folder, "config.json", true, err) != 0)
        return -1;
    int status = interpret(config, json, err) != 0 ? assay_fail_in(err, "config.json") : 0;
    json_decref(json);
    return status;
}
