#include "gguf/edits.h"

#include <math.h>
#include <string.h>

#include "base/progress.h"

/* ASSAY_VALUE_LIMIT if there is none. The three short names are llama-quantize's. */
static enum assay_value_type type_named(struct assay_string name)
{
    if (assay_string_is(name, "str"))
        return ASSAY_VALUE_STRING;
    if (assay_string_is(name, "int") || assay_string_is(name, "float"))
        return name.data[0] == 'i' ? ASSAY_VALUE_U32 : ASSAY_VALUE_F32;
    enum assay_value_type type = 0;
    while (type < ASSAY_VALUE_LIMIT &&
           (type == ASSAY_VALUE_ARRAY || !assay_string_is(name, assay_value_types[type].name)))
        type++;
    return type;
}

/* The command line cannot tell 1 from "1", so its value is kept as `text` until the key
 * is known. */
int assay_edits_add(json_t *edits, const char *item, struct assay_error *err)
{
    const char *equals = strchr(item, '=');
    if (!equals)
        return assay_fail(err, "'%s' is not KEY=VALUE or KEY=TYPE:VALUE", item);
    const char *value = equals + 1;
    struct assay_string type = {value, strcspn(value, ":")};
    bool typed = value[type.size] && type_named(type) < ASSAY_VALUE_LIMIT;
    json_t *name = json_stringn(item, (size_t)(equals - item));
    json_t *edit = json_pack("{ss ss*}", "text", typed ? value + type.size + 1 : value, "type",
                             typed ? assay_value_types[type_named(type)].name : NULL);
    int status = 0;
    if (json_object_set_new(edits, json_string_value(name), edit) != 0)
        status = assay_fail(err, "'%s' is not UTF-8", item);
    json_decref(name);
    return status;
}

/* Whether the convention gives a key of this name a string, however much it looks like a number. */
static bool holds_text(const char *name)
{
    static const char *const numeric[] = {"general.file_type", "general.quantization_version",
                                          NULL};
    return assay_starts_with(name, "general.") && !assay_starts_with(name, "general.sampling.") &&
           !assay_ends_with(name, ".count") && !assay_listed(name, numeric);
}

static enum assay_value_type natural_type(const char *name, const json_t *value)
{
    static const char *const signed_counts[] = {"general.sampling.top_k",
                                                "general.sampling.penalty_last_n",
                                                "general.sampling.mirostat", NULL};
    const json_t *first = json_is_array(value) ? json_array_get(value, 0) : value;
    if (json_is_boolean(first))
        return ASSAY_VALUE_BOOL;
    if (!json_is_number(first))
        return ASSAY_VALUE_STRING;
    if (assay_listed(name, signed_counts))
        return ASSAY_VALUE_I32;
    bool real = json_is_real(first) || assay_starts_with(name, "general.sampling.") ||
                strstr(name, "freq_base") || assay_ends_with(name, "factor");
    for (size_t i = 0; i < json_array_size(value); i++)
        real |= json_is_real(json_array_get(value, i));
    if (real)
        return ASSAY_VALUE_F32;
    return json_is_array(value) || json_number_value(first) < 0 ? ASSAY_VALUE_I32 : ASSAY_VALUE_U32;
}

/* False if `value` is not of the key's type, or beyond its range. */
static bool append_element(struct assay_key *key, const json_t *value)
{
    size_t bytes = assay_value_types[key->type].bytes;
    double real = json_number_value(value);
    json_int_t whole = json_is_true(value) ? 1 : json_integer_value(value);
    if (key->type == ASSAY_VALUE_STRING) {
        assay_append_gguf_string(&key->bytes, assay_json_bytes(value));
        return json_is_string(value);
    }
    if (key->type == ASSAY_VALUE_F32 || key->type == ASSAY_VALUE_F64) {
        float narrow = (float)real;
        assay_buffer_append(&key->bytes, bytes == 4 ? (const void *)&narrow : (const void *)&real,
                            bytes);
        return json_is_number(value) && (bytes == 8 || isfinite(narrow));
    }
    assay_buffer_append(&key->bytes, &whole, bytes);
    if (key->type == ASSAY_VALUE_BOOL)
        return json_is_boolean(value);
    bool is_signed = assay_value_types[key->type].name[0] == 'i';
    double limit = ldexp(1, 8 * (int)bytes - is_signed);
    return json_is_integer(value) && real < limit && real >= (is_signed ? -limit : 0);
}

static int set_value(struct assay_keys *keys, struct assay_key *key, const json_t *value,
                     struct assay_error *err)
{
    bool fits = key->is_array == json_is_array(value);
    key->count = key->is_array ? json_array_size(value) : 1;
    for (size_t i = 0; fits && i < key->count; i++)
        fits = append_element(key, key->is_array ? json_array_get(value, i) : value);
    if (fits)
        assay_keys_set(keys, key);
    keys->failed |= key->bytes.failed;
    assay_buffer_free(&key->bytes);
    if (!fits)
        return assay_fail(err, "the value given for %s is not %s %s", key->name,
                          key->is_array ? "a list of" : "one", assay_value_types[key->type].name);
    return 0;
}

static int set_key(struct assay_keys *keys, const char *name, json_t *edit, struct assay_error *err)
{
    const struct assay_key *old = assay_keys_find(keys, name);
    const json_t *stated = json_object_get(edit, "type");
    enum assay_value_type type = ASSAY_VALUE_LIMIT; /* not known yet */
    if (stated)
        type = type_named(assay_json_bytes(stated));
    else if (old)
        type = old->type;
    if (stated && type == ASSAY_VALUE_LIMIT)
        return assay_fail(err, "the type given for %s is unknown", name);

    json_t *text = json_object_get(edit, "text"), *parsed = NULL;
    json_t *value = edit;
    if (text)
        value = text;
    else if (json_is_object(edit))
        value = json_object_get(edit, "value");
    bool is_list = strcmp(name, "general.tags") == 0 || strcmp(name, "general.languages") == 0;
    if (old && !stated)
        is_list = old->is_array;
    bool literal =
        !is_list && (type == ASSAY_VALUE_STRING || (type == ASSAY_VALUE_LIMIT && holds_text(name)));
    if (text && !literal)
        parsed = json_loads(assay_json_bytes(text).data, JSON_DECODE_ANY, NULL);
    if (parsed && !json_is_object(parsed) && !json_is_null(parsed))
        value = parsed;
    struct assay_key key = {.name = (char *)name,
                            .type = type < ASSAY_VALUE_LIMIT ? type : natural_type(name, value),
                            .is_array = is_list || (json_is_array(value) && (stated || !old))};
    int status = set_value(keys, &key, value, err);
    json_decref(parsed);
    return status;
}

int assay_edits_apply(struct assay_keys *keys, const json_t *edits, struct assay_error *err)
{
    const char *name;
    json_t *edit;
    json_object_foreach ((json_t *)edits, name, edit) {
        if (!*name || strlen(name) > 255)
            return assay_fail(err, "a key's name must have 1 to 255 bytes");
        if (assay_starts_with(name, "split.") || strcmp(name, "general.alignment") == 0 ||
            (json_is_null(edit) && strcmp(name, "general.architecture") == 0))
            return assay_fail(err, "%s cannot be changed so: the file would not load", name);
        if (!json_is_null(edit) && set_key(keys, name, edit, err) != 0)
            return -1;
        if (json_is_null(edit) && !assay_keys_remove(keys, name))
            assay_note("there is no key %s to remove", name);
    }
    return assay_keys_check(keys, err);
}
