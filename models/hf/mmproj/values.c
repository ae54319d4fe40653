#include "models/hf/mmproj/values.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

const json_t *assay_mm_value(const json_t *json, const char *path)
{
    while (*path) {
        char name[64];
        const size_t size = strcspn(path, ".");
        snprintf(name, sizeof name, "%.*s", (int)size, path);
        if (json_is_array(json) && *name >= '0' && *name <= '9')
            json = json_array_get(json, strtoul(name, NULL, 10));
        else
            json = json_object_get(json, name);
        path += size + (path[size] == '.');
    }
    return json_is_null(json) ? NULL : json;
}

int assay_mm_refuse(const json_t *json, const char *path, struct assay_error *err)
{
    const json_t *value = assay_mm_value(json, path);
    if (!value)
        return assay_fail(err, "%s is not set, and its default is not supported in a projector",
                          path);
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(10));
    assay_fail(err, "%s = %.100s is not supported in a projector", path, text ? text : "?");
    free(text);
    return -1;
}

static bool is_size(const json_t *value)
{
    const double number = json_number_value(value);
    return number >= 1 && number <= ASSAY_MAX_ENCODER_SIZE && number == floor(number);
}

int assay_mm_read_settings(size_t *sizes, const json_t *json,
                           const struct assay_mm_setting *settings, struct assay_error *err)
{
    for (const struct assay_mm_setting *setting = settings; setting->path; setting++) {
        const json_t *value = assay_mm_value(json, setting->path);
        if (!value)
            sizes[setting->size] = setting->by_default;
        else if (setting->is_switch && json_is_boolean(value))
            sizes[setting->size] = json_is_true(value);
        else if (!setting->is_switch && is_size(value))
            sizes[setting->size] = (size_t)json_number_value(value);
        else
            return assay_mm_refuse(json, setting->path, err);
    }
    return 0;
}

static bool is_same(const json_t *value, const json_t *allowed)
{
    if (!value)
        return json_is_null(allowed);
    if (!json_is_number(value) || !json_is_number(allowed))
        return json_equal(value, allowed);
    const double wanted = json_number_value(allowed);
    return fabs(json_number_value(value) - wanted) <= 1e-6 * fabs(wanted);
}

int assay_mm_check_fixed(const json_t *json, const struct assay_mm_fixed_setting *settings,
                         struct assay_error *err)
{
    for (const struct assay_mm_fixed_setting *setting = settings; setting->path; setting++) {
        json_t *allowed = json_loads(setting->allowed, 0, NULL);
        if (!allowed)
            return assay_fail_machine(err, "out of memory");
        bool found = false;
        for (size_t i = 0; i < json_array_size(allowed); i++)
            found |= is_same(assay_mm_value(json, setting->path), json_array_get(allowed, i));
        json_decref(allowed);
        if (!found)
            return assay_mm_refuse(json, setting->path, err);
    }
    return 0;
}

int assay_mm_write_epsilon(struct assay_keys *keys, const json_t *json, const char *path,
                           double by_default, struct assay_error *err)
{
    const json_t *value = assay_mm_value(json, path);
    const double epsilon = value ? json_number_value(value) : by_default;
    if (epsilon <= 0 || epsilon >= 1)
        return assay_mm_refuse(json, path, err);
    assay_keys_set_f32(keys, "clip.vision.attention.layer_norm_epsilon", epsilon);
    return 0;
}

size_t assay_mm_side(size_t area)
{
    const size_t side = (size_t)sqrt((double)area);
    return side * side == area ? side : 0;
}
