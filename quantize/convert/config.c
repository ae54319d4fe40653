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

int assay_config_rope(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    struct assay_shape *shape = &config->shape;
    const json_t *settings = assay_json_member(json, "rope_scaling");
    const json_t *newer = assay_json_member(json, "rope_parameters");
    if (!json_object_size(settings))
        settings = newer;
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
    if (strcmp(kind, "default") == 0)
        return 0;
    if (strcmp(kind, "llama3") == 0)
        return read_llama3(config, settings, err);
    if (strcmp(kind, "linear") != 0 && strcmp(kind, "yarn") != 0)
        return assay_fail(err, "RoPE scaling of the kind '%s' is not supported", kind);
    shape->rope.scaling = strcmp(kind, "yarn") == 0 ? ASSAY_YARN : ASSAY_LINEAR;
    shape->rope.factor = assay_config_real(settings, "factor", NAN);
    return shape->rope.scaling == ASSAY_YARN ? check_yarn(&shape->rope, settings, err) : 0;
}

static int interpret(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    *config = (struct assay_config){.dialect = assay_dialect_of(json, err)};
    if (!config->dialect)
        return -1;
    const json_t *quantization = assay_json_member(json, "quantization_config");
    if (quantization)
        return assay_fail(
            err,
            "the checkpoint is already quantized (quantization_config: %s), which is not supported",
            assay_json_text(quantization, "quant_method", "unnamed method"));
    config->shape.family = config->dialect->family;
    return config->dialect->read(config, json, err) != 0 ? -1
                                                         : assay_shape_check(&config->shape, err);
}

int assay_config_read(struct assay_config *config, const char *folder, struct assay_error *err)
{
    json_t *json;
    if (assay_json_load(&json, folder, "config.json", true, err) != 0)
        return -1;
    int status = interpret(config, json, err) != 0 ? assay_fail_in(err, "config.json") : 0;
    json_decref(json);
    return status;
}
