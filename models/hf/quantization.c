#include "models/hf/quantization.h"

#include <string.h>
#include <strings.h>

static const struct assay_scheme fp8_by_tensor = {.codes = ASSAY_FP8_CODES,
                                                  .tile = {ASSAY_WHOLE_SIDE, ASSAY_WHOLE_SIDE}},
                                 fp8_by_channel = {.codes = ASSAY_FP8_CODES,
                                                   .tile = {1, ASSAY_WHOLE_SIDE}},
                                 nvfp4 = {.codes = ASSAY_NVFP4_CODES, .tile = {1, 16}};

static int add_scheme(struct assay_quantization *quantization, struct assay_scheme scheme,
                      struct assay_error *err)
{
    for (size_t i = 0; i < quantization->count; i++) {
        const struct assay_scheme *known = &quantization->schemes[i];
        if (known->codes == scheme.codes && known->has_zeros == scheme.has_zeros &&
            memcmp(known->tile, scheme.tile, sizeof scheme.tile) == 0)
            return 0;
    }
    if (quantization->count == ASSAY_MAX_SCHEMES)
        return assay_fail(err, "more schemes than the limit of %d", ASSAY_MAX_SCHEMES);
    quantization->schemes[quantization->count++] = scheme;
    return 0;
}

/* A failure's message is what the caller's sentence names as not supported. */
static int refuse(const json_t *settings, const char *name, struct assay_error *err)
{
    char *value = json_dumps(json_object_get(settings, name), JSON_ENCODE_ANY | JSON_COMPACT);
    assay_fail(err, "%s = %.80s", name, value ? value : "null");
    free(value);
    return -1;
}

static bool is_set(const json_t *settings, const char *name)
{
    const json_t *value = assay_json_member(settings, name);
    return value && !json_is_false(value) && !(json_is_object(value) && !json_object_size(value));
}

static bool says(const json_t *settings, const char *name, const char *text)
{
    return strcasecmp(assay_json_text(settings, name, ""), text) == 0;
}

static int read_tile(size_t tile[2], const json_t *settings, const char *name,
                     struct assay_error *err)
{
    const json_t *sides = json_object_get(settings, name);
    for (size_t i = 0; i < 2; i++) {
        const json_int_t size = json_integer_value(json_array_get(sides, i));
        if (size <= 0 || size > ASSAY_WHOLE_SIDE)
            return refuse(settings, name, err);
        tile[i] = (size_t)size;
    }
    return 0;
}

static int read_fp8(struct assay_quantization *quantization, const json_t *settings,
                    struct assay_error *err)
{
    struct assay_scheme scheme = fp8_by_tensor;
    if (is_set(settings, "weight_block_size")) {
        if (read_tile(scheme.tile, settings, "weight_block_size", err) != 0)
            return -1;
    } else if (add_scheme(quantization, fp8_by_channel, err) != 0) {
        return -1;
    }
    return add_scheme(quantization, scheme, err);
}

/* Without a strategy, compressed-tensors goes by group_size, in which -1 is a whole row. */
static int read_strategy(size_t tile[2], const json_t *weights, struct assay_error *err)
{
    const json_int_t group = json_integer_value(json_object_get(weights, "group_size"));
    const char *implied = group < 0 ? "channel" : "tensor";
    const char *strategy = assay_json_text(weights, "strategy", group > 0 ? "group" : implied);
    tile[0] = strcmp(strategy, "tensor") == 0 ? ASSAY_WHOLE_SIDE : 1;
    tile[1] = ASSAY_WHOLE_SIDE;
    if (strcmp(strategy, "tensor") == 0 || strcmp(strategy, "channel") == 0)
        return 0;
    if (strcmp(strategy, "block") == 0)
        return read_tile(tile, weights, "block_structure", err);
    if (strcmp(strategy, "group") != 0 && strcmp(strategy, "tensor_group") != 0)
        return refuse(weights, "strategy", err);
    if (group <= 0 || group > ASSAY_WHOLE_SIDE)
        return refuse(weights, "group_size", err);
    tile[1] = (size_t)group;
    return 0;
}

static int read_codes(struct assay_scheme *scheme, const json_t *weights, const char *format,
                      struct assay_error *err)
{
    static const char *const of_fp8[] = {"float-quantized", "naive-quantized", NULL};
    const char *type = assay_json_text(weights, "type", "int");
    const size_t bits = is_set(weights, "num_bits") ? assay_json_size(weights, "num_bits", 64) : 8;
    const bool floats = strcasecmp(type, "float") == 0, integers = strcasecmp(type, "int") == 0;
    if (floats && bits == 8 && assay_listed(format, of_fp8))
        scheme->codes = ASSAY_FP8_CODES;
    else if (floats && bits == 4 && strcmp(format, "mxfp4-pack-quantized") == 0)
        scheme->codes = ASSAY_MXFP4_CODES;
    else if (floats && bits == 4 && strcmp(format, "nvfp4-pack-quantized") == 0)
        scheme->codes = ASSAY_NVFP4_CODES;
    else if (integers && bits == 4 && strcmp(format, "pack-quantized") == 0)
        scheme->codes = ASSAY_INT4_CODES;
    else
        return assay_fail(err, "%.20s%zu in the format %.40s", type, bits, format);
    return 0;
}

static int read_group(struct assay_quantization *quantization, const json_t *group,
                      const char *format, struct assay_error *err)
{
    const json_t *weights = assay_json_member(group, "weights");
    if (!weights)
        return 0;
    struct assay_scheme scheme = {.has_zeros = !assay_json_flag(weights, "symmetric", true)};
    if (read_codes(&scheme, weights, assay_json_text(group, "format", format), err) != 0 ||
        read_strategy(scheme.tile, weights, err) != 0)
        return -1;
    if (scheme.has_zeros && (scheme.codes != ASSAY_INT4_CODES || scheme.tile[0] != 1))
        return refuse(weights, "symmetric", err);
    if (scheme.codes == ASSAY_MXFP4_CODES && (scheme.tile[0] != 1 || scheme.tile[1] != 32))
        return refuse(weights, "group_size", err);
    if (scheme.codes == ASSAY_NVFP4_CODES && (scheme.tile[0] != 1 || scheme.tile[1] != 16))
        return refuse(weights, "group_size", err);
    if (scheme.codes != ASSAY_NVFP4_CODES && says(weights, "strategy", "tensor_group"))
        return refuse(weights, "strategy", err);
    if (is_set(weights, "sub_block_structure"))
        return refuse(weights, "sub_block_structure", err);
    /* Any other order scatters the columns of a group. */
    if (is_set(weights, "actorder") && !says(weights, "actorder", "weight") &&
        !says(weights, "actorder", "static"))
        return refuse(weights, "actorder", err);
    return add_scheme(quantization, scheme, err);
}

static int read_compressed_tensors(struct assay_quantization *quantization, const json_t *settings,
                                   struct assay_error *err)
{
    static const char *const unsupported[] = {"transform_config", "moe_sparsity_config"};
    for (size_t i = 0; i < ASSAY_COUNT(unsupported); i++)
        if (is_set(settings, unsupported[i]))
            return assay_fail(err, "%s", unsupported[i]);
    if (is_set(settings, "sparsity_config") &&
        !says(json_object_get(settings, "sparsity_config"), "format", "dense"))
        return refuse(settings, "sparsity_config", err);
    json_t *groups = assay_json_member(settings, "config_groups"), *group;
    if (!json_is_object(groups) && (groups || !is_set(settings, "kv_cache_scheme")))
        return refuse(settings, "config_groups", err);
    const char *name;
    json_object_foreach (groups, name, group) {
        if (!json_is_object(group))
            return refuse(groups, name, err);
        if (read_group(quantization, group, assay_json_text(settings, "format", "dense"), err) != 0)
            return -1;
    }
    return 0;
}

static int read_algorithm(struct assay_quantization *quantization, const json_t *settings,
                          struct assay_error *err)
{
    if (says(settings, "quant_algo", "FP8"))
        return add_scheme(quantization, fp8_by_tensor, err);
    if (says(settings, "quant_algo", "FP8_PER_CHANNEL_PER_TOKEN"))
        return add_scheme(quantization, fp8_by_channel, err);
    if (!says(settings, "quant_algo", "NVFP4") && !says(settings, "quant_algo", "W4A16_NVFP4"))
        return refuse(settings, "quant_algo", err);
    if (is_set(settings, "group_size") && assay_json_real(settings, "group_size") != 16)
        return refuse(settings, "group_size", err);
    return add_scheme(quantization, nvfp4, err);
}

static int read_modelopt(struct assay_quantization *quantization, const json_t *settings,
                         struct assay_error *err)
{
    if (json_is_object(json_object_get(settings, "quantization")))
        settings = json_object_get(settings, "quantization");
    if (!is_set(settings, "quant_algo"))
        return 0;
    if (!says(settings, "quant_algo", "MIXED_PRECISION"))
        return read_algorithm(quantization, settings, err);
    json_t *layers = json_object_get(settings, "quantized_layers"), *layer;
    const char *name;
    json_object_foreach (layers, name, layer)
        if (read_algorithm(quantization, layer, err) != 0)
            return -1;
    return 0;
}

static const struct method {
    const char *name;
    int (*read)(struct assay_quantization *quantization, const json_t *settings,
                struct assay_error *err);
} methods[] = {
    {"fp8", read_fp8},
    {"fbgemm_fp8", read_fp8},
    {"compressed-tensors", read_compressed_tensors},
    {"modelopt", read_modelopt},
    {"modelopt_mixed", read_modelopt},
};

int assay_read_quantization(struct assay_quantization *quantization, const json_t *json,
                            const char *name, bool blocks_allowed, struct assay_error *err)
{
    const json_t *settings = assay_json_member(json, name);
    const char *method = assay_json_text(settings, "quant_method", "unnamed method");
    if (!settings || (json_is_object(settings) && json_object_size(settings) == 0))
        return 0;
    if (strcasecmp(method, "mxfp4") == 0 && blocks_allowed) /* known by its tensors' names */
        return 0;
    quantization->stated = true;
    for (size_t i = 0; i < ASSAY_COUNT(methods); i++) {
        if (strcasecmp(method, methods[i].name) != 0)
            continue;
        if (methods[i].read(quantization, settings, err) == 0)
            return 0;
        return assay_fail(
            err, "the checkpoint is already quantized (%s: %s) with %s, which is not supported",
            name, method, err->message);
    }
    return assay_fail(err,
                      "the checkpoint is already quantized (%s: %s), which is not supported; only "
                      "FP8, compressed-tensors, modelopt and gpt-oss's MXFP4 are",
                      name, method);
}

int assay_read_quantization_file(struct assay_quantization *quantization, const char *folder,
                                 struct assay_error *err)
{
    static const char name[] = "hf_quant_config.json";
    json_t *json;
    if (assay_json_load(&json, folder, name, false, err) != 0)
        return -1;
    quantization->stated |= json != NULL;
    const int status = read_modelopt(quantization, json, err);
    json_decref(json);
    if (status == 0)
        return 0;
    return assay_fail(
        err,
        "%s/%s: the checkpoint is already quantized (modelopt) with %s, which is not supported",
        folder, name, err->message);
}
