#include "models/hf/lora/settings.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <math.h>
#include <pcre2.h>
#include <string.h>

#include "base/file.h"
#include "models/hf/settings.h"

enum {
    DEFAULT_RANK = 8,
    DEFAULT_ALPHA = 8,
    MAX_PATTERNS = 1 << 12,
};

/* PEFT adds a setting for each new variant, so any other must be off. */
/* clang-format off */
static const char *const understood[] = {
    "peft_type", "task_type", "base_model_name_or_path", "revision", "r", "lora_alpha",
    "use_rslora", "rank_pattern", "alpha_pattern", "init_lora_weights",
    /* The tensors show what these did. */
    "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "bias",
    "modules_to_save", "fan_in_fan_out",
    /* These bear on training, on loading, or on a variant that another setting turns on. */
    "lora_dropout", "eva_config", "inference_mode", "auto_mapping", "peft_version",
    "runtime_config", "megatron_core", "qalora_group_size", NULL,
};
/* clang-format on */

bool assay_is_lora_folder(const char *folder)
{
    return assay_exists_in(folder, ASSAY_LORA_SETTINGS) &&
           !assay_exists_in(folder, "model.safetensors") &&
           !assay_exists_in(folder, "model.safetensors.index.json");
}

static bool is_off(const json_t *value)
{
    return json_is_null(value) || json_is_false(value) ||
           (json_is_object(value) && !json_object_size(value)) ||
           (json_is_array(value) && !json_array_size(value));
}

static bool is_positive(const json_t *value)
{
    return json_number_value(value) > 0 && json_number_value(value) <= INT32_MAX;
}

static int check_number(const json_t *settings, const char *name, const char *patterns_name,
                        struct assay_error *err)
{
    if (json_object_get(settings, name) && !is_positive(json_object_get(settings, name)))
        return assay_config_refuse(settings, name, err);
    json_t *patterns = assay_json_member(settings, patterns_name), *value;
    if (patterns && !json_is_object(patterns))
        return assay_config_refuse(settings, patterns_name, err);
    if (json_object_size(patterns) > MAX_PATTERNS)
        return assay_fail(err, "%s has more patterns than the limit of %d", patterns_name,
                          MAX_PATTERNS);
    const char *pattern;
    json_object_foreach (patterns, pattern, value)
        if (!is_positive(value))
            return assay_config_refuse(settings, patterns_name, err);
    return 0;
}

static int check(json_t *settings, struct assay_error *err)
{
    static const char *const tasks[] = {"CAUSAL_LM", "FEATURE_EXTRACTION", NULL};
    /* The other ways to start, such as PiSSA, change the base model's weights too. */
    static const char *const starts[] = {"gaussian", "eva", "orthogonal", NULL};
    static const char *const flags[] = {"use_rslora", NULL};
    if (strcmp(assay_json_text(settings, "peft_type", "LORA"), "LORA") != 0)
        return assay_config_refuse(settings, "peft_type", err);
    if (!assay_listed(assay_json_text(settings, "task_type", *tasks), tasks))
        return assay_config_refuse(settings, "task_type", err);
    if (!assay_listed(assay_json_text(settings, "init_lora_weights", *starts), starts))
        return assay_config_refuse(settings, "init_lora_weights", err);
    const char *name;
    json_t *value;
    json_object_foreach (settings, name, value)
        if (!is_off(value) && !assay_listed(name, understood))
            return assay_config_refuse(settings, name, err);
    if (assay_json_check_flags(settings, flags, err) != 0 ||
        check_number(settings, "r", "rank_pattern", err) != 0)
        return -1;
    return check_number(settings, "lora_alpha", "alpha_pattern", err);
}

json_t *assay_lora_settings_load(const char *folder, struct assay_error *err)
{
    json_t *settings;
    if (assay_json_load(&settings, folder, ASSAY_LORA_SETTINGS, true, err) != 0)
        return NULL;
    if (check(settings, err) == 0)
        return settings;
    json_decref(settings);
    assay_fail_in(err, ASSAY_LORA_SETTINGS);
    return NULL;
}

static double number_or(const json_t *settings, const char *name, double otherwise)
{
    const json_t *value = json_object_get(settings, name);
    return value ? json_number_value(value) : otherwise;
}

double assay_lora_alpha(const json_t *settings)
{
    return number_or(settings, "lora_alpha", DEFAULT_ALPHA);
}

/* As in PEFT, a pattern must match the end of the module's name, from a dot on. Returns 1 if it
 * does, 0 if not, and -1 on failure. */
static int matches(const char *pattern, const char *module, struct assay_error *err)
{
    struct assay_buffer whole = {0};
    assay_buffer_printf(&whole, "^(.*\\.)?(%s)$", pattern);
    int problem, found = PCRE2_ERROR_NOMEMORY;
    PCRE2_SIZE where;
    pcre2_code *code =
        whole.failed ? NULL
                     : pcre2_compile((PCRE2_SPTR)whole.data, whole.size, 0, &problem, &where, NULL);
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    if (code && data)
        found = pcre2_match(code, (PCRE2_SPTR)module, strlen(module), 0, 0, data, NULL);
    pcre2_match_data_free(data);
    pcre2_code_free(code);
    assay_buffer_free(&whole);
    if (found < 0 && found != PCRE2_ERROR_NOMATCH)
        return assay_fail(err, "%s: the pattern '%.80s' cannot be matched", ASSAY_LORA_SETTINGS,
                          pattern);
    return found >= 0;
}

/* The first pattern that matches replaces `*number`. */
static int apply_patterns(double *number, json_t *patterns, const char *module,
                          struct assay_error *err)
{
    const char *pattern;
    json_t *value;
    json_object_foreach (patterns, pattern, value) {
        const int found = matches(pattern, module, err);
        if (found < 0)
            return -1;
        if (found) {
            *number = json_number_value(value);
            break;
        }
    }
    return 0;
}

int assay_lora_scale(double *scale, const json_t *settings, const char *module, size_t rank,
                     struct assay_error *err)
{
    double stated = number_or(settings, "r", DEFAULT_RANK), alpha = assay_lora_alpha(settings);
    if (apply_patterns(&stated, json_object_get(settings, "rank_pattern"), module, err) != 0 ||
        apply_patterns(&alpha, json_object_get(settings, "alpha_pattern"), module, err) != 0)
        return -1;
    if (stated != (double)rank)
        return assay_fail(err, "the adapter of %s has rank %zu, but %s says %g", module, rank,
                          ASSAY_LORA_SETTINGS, stated);
    *scale = alpha / (assay_json_flag(settings, "use_rslora", false) ? sqrt(stated) : stated);
    return 0;
}
