#include "models/hf/pooling.h"

#include <string.h>

#include "base/json.h"
#include "models/hf/settings.h"

/* Older versions have a flag for each mode, and newer ones name it in pooling_mode. */
static const struct {
    const char *flag, *name;
} modes[] = {
    [ASSAY_MEAN_POOLING] = {"pooling_mode_mean_tokens", "mean"},
    [ASSAY_FIRST_TOKEN_POOLING] = {"pooling_mode_cls_token", "cls"},
    [ASSAY_LAST_TOKEN_POOLING] = {"pooling_mode_lasttoken", "lasttoken"},
};

/* Normalize needs no key: llama.cpp's programs normalize an embedding unless told not to. */
static int check_modules(char name[PATH_MAX], const json_t *modules, struct assay_error *err)
{
    static const char *const order[] = {".Transformer", ".Pooling", ".Normalize"};
    if (!json_is_array(modules))
        return assay_fail(err, "expected a JSON array");
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const char *type = assay_json_text(json_array_get(modules, i), "type", "unnamed");
        if (i >= ASSAY_COUNT(order) || !assay_ends_with(type, order[i]))
            return assay_fail(err,
                              "the module %.200s is not supported here: an embedding model may "
                              "have a Transformer, then pooling, then Normalize",
                              type);
    }
    if (json_array_size(modules) < 2)
        return 0;
    const json_t *pooling = json_array_get(modules, 1);
    const char *path = assay_json_text(pooling, "path", "");
    if (!*path || !assay_is_inner_path(path))
        return assay_fail(err, "the path of its pooling, '%.200s', is not a folder of the model's",
                          path);
    return assay_path(name, err, "%s/config.json", path);
}

int assay_find_pooling_file(char name[PATH_MAX], const char *folder, struct assay_error *err)
{
    char path[PATH_MAX];
    json_t *modules;
    *name = '\0';
    if (assay_path(path, err, "%s/modules.json", folder) != 0)
        return -1;
    if (!assay_exists(path))
        return 0;
    if (assay_json_load_any(&modules, path, err) != 0)
        return -1;
    const int status = check_modules(name, modules, err);
    json_decref(modules);
    return status != 0 ? assay_fail_in(err, path) : 0;
}

static enum assay_pooling mode_of(const char *setting, const json_t *value)
{
    if (json_array_size(value) == 1)
        value = json_array_get(value, 0);
    const bool named = strcmp(setting, "pooling_mode") == 0;
    for (enum assay_pooling mode = ASSAY_MEAN_POOLING; mode < ASSAY_COUNT(modes); mode++)
        if (named ? strcmp(assay_json_bytes(value).data, modes[mode].name) == 0
                  : json_is_true(value) && strcmp(setting, modes[mode].flag) == 0)
            return mode;
    return ASSAY_NO_POOLING;
}

static int read_mode(enum assay_pooling *pooling, json_t *settings, struct assay_error *err)
{
    const char *setting;
    json_t *value;
    *pooling = ASSAY_NO_POOLING;
    json_object_foreach (settings, setting, value) {
        if (!assay_starts_with(setting, "pooling_mode") || json_is_false(value) ||
            json_is_null(value))
            continue;
        const enum assay_pooling mode = mode_of(setting, value);
        if (!mode)
            return assay_config_refuse(settings, setting, err);
        if (*pooling && *pooling != mode)
            return assay_fail(err, "several pooling modes at once are not supported");
        *pooling = mode;
    }
    if (!*pooling)
        return assay_fail(err, "no pooling mode is set");
    if (*pooling == ASSAY_LAST_TOKEN_POOLING) /* which the prompt never has */
        return 0;
    return assay_config_expect(settings, "include_prompt", 1, err);
}

/* Sentence Transformers would pass it over, but more likely modules.json was lost. */
static int refuse_unlisted(const char *folder, struct assay_error *err)
{
    static const char name[] = "1_Pooling/config.json";
    json_t *json, *value;
    if (assay_json_load(&json, folder, name, false, err) != 0)
        return -1;
    bool pools = false;
    const char *setting;
    json_object_foreach (json, setting, value)
        pools |= assay_starts_with(setting, "pooling_mode");
    json_decref(json);
    return pools ? assay_fail(err, "%s/%s: no modules.json lists this pooling", folder, name) : 0;
}

int assay_read_pooling(enum assay_pooling *pooling, const char *folder, struct assay_error *err)
{
    char name[PATH_MAX];
    json_t *settings;
    if (assay_find_pooling_file(name, folder, err) != 0)
        return -1;
    if (!*name)
        return refuse_unlisted(folder, err);
    if (assay_json_load(&settings, folder, name, true, err) != 0)
        return -1;
    const int status = read_mode(pooling, settings, err);
    json_decref(settings);
    return status != 0 ? assay_fail_in(err, name) : 0;
}
