#include "gguf/keys.h"

#include <math.h>
#include <string.h>

const struct assay_value_info assay_value_types[ASSAY_VALUE_LIMIT] = {
    {"u8", 1},   {"i8", 1},     {"u16", 2},   {"i16", 2}, {"u32", 4}, {"i32", 4}, {"f32", 4},
    {"bool", 1}, {"string", 0}, {"array", 0}, {"u64", 8}, {"i64", 8}, {"f64", 8},
};

static void free_key(struct assay_key *key)
{
    free(key->name);
    assay_buffer_free(&key->bytes);
}

void assay_keys_free(struct assay_keys *keys)
{
    for (size_t i = 0; i < keys->count; i++)
        free_key(&keys->items[i]);
    free(keys->items);
    *keys = (struct assay_keys){0};
}

int assay_keys_check(const struct assay_keys *keys, struct assay_error *err)
{
    if (keys->failed)
        return assay_fail_machine(err, "out of memory");
    return 0;
}

static size_t position(const struct assay_keys *keys, const char *name)
{
    size_t at = 0;
    while (at < keys->count && strcmp(keys->items[at].name, name) != 0)
        at++;
    return at;
}

static bool make_room(struct assay_keys *keys)
{
    if (keys->count < keys->capacity)
        return true;
    size_t capacity = 2 * keys->capacity + 32;
    struct assay_key *items = realloc(keys->items, capacity * sizeof *items);
    if (!items)
        return false;
    keys->items = items;
    keys->capacity = capacity;
    return true;
}

/* Takes over the bytes of `key`. */
static void put(struct assay_keys *keys, const char *name, struct assay_key key)
{
    size_t at = position(keys, name);
    key.name = strdup(name);
    if (!key.name || key.bytes.failed || !make_room(keys)) {
        free_key(&key);
        keys->failed = true;
        return;
    }
    if (at < keys->count)
        free_key(&keys->items[at]);
    else
        keys->count++;
    keys->items[at] = key;
}

void assay_keys_set(struct assay_keys *keys, const struct assay_key *key)
{
    struct assay_key copy = {.type = key->type, .is_array = key->is_array, .count = key->count};
    assay_buffer_append(&copy.bytes, key->bytes.data, key->bytes.size);
    put(keys, key->name, copy);
}

void assay_keys_set_scalar(struct assay_keys *keys, const char *name, enum assay_value_type type,
                           const void *value)
{
    struct assay_key key = {.type = type, .count = 1};
    assay_buffer_append(&key.bytes, value, assay_value_types[type].bytes);
    put(keys, name, key);
}

void assay_keys_set_u32(struct assay_keys *keys, const char *name, size_t value)
{
    assay_keys_set_scalar(keys, name, ASSAY_VALUE_U32, &(uint32_t){(uint32_t)value});
}

void assay_keys_set_f32(struct assay_keys *keys, const char *name, double value)
{
    assay_keys_set_scalar(keys, name, ASSAY_VALUE_F32, &(float){(float)value});
}

void assay_keys_set_bool(struct assay_keys *keys, const char *name, bool value)
{
    assay_keys_set_scalar(keys, name, ASSAY_VALUE_BOOL, &(uint8_t){value});
}

void assay_append_gguf_string(struct assay_buffer *out, struct assay_string string)
{
    assay_buffer_append(out, &(uint64_t){string.size}, sizeof(uint64_t));
    assay_buffer_append(out, string.data, string.size);
}

void assay_keys_set_text(struct assay_keys *keys, const char *name, const char *text)
{
    struct assay_key key = {.type = ASSAY_VALUE_STRING, .count = 1};
    assay_append_gguf_string(&key.bytes, assay_string_of(text));
    put(keys, name, key);
}

void assay_keys_set_numbers(struct assay_keys *keys, const char *name, enum assay_value_type type,
                            const void *values, size_t count)
{
    struct assay_key key = {.type = type, .is_array = true, .count = count};
    assay_buffer_append(&key.bytes, values, count * assay_value_types[type].bytes);
    put(keys, name, key);
}

void assay_keys_set_strings(struct assay_keys *keys, const char *name,
                            const struct assay_string *strings, size_t count)
{
    struct assay_key key = {.type = ASSAY_VALUE_STRING, .is_array = true, .count = count};
    for (size_t i = 0; i < count; i++)
        assay_append_gguf_string(&key.bytes, strings[i]);
    put(keys, name, key);
}

void assay_keys_copy(struct assay_keys *keys, const struct assay_keys *from)
{
    for (size_t i = 0; i < from->count; i++)
        assay_keys_set(keys, &from->items[i]);
}

static void remove_at(struct assay_keys *keys, size_t at)
{
    free_key(&keys->items[at]);
    keys->count--;
    memmove(&keys->items[at], &keys->items[at + 1], (keys->count - at) * sizeof *keys->items);
}

bool assay_keys_remove(struct assay_keys *keys, const char *name)
{
    size_t at = position(keys, name);
    if (at == keys->count)
        return false;
    remove_at(keys, at);
    return true;
}

void assay_keys_remove_prefix(struct assay_keys *keys, const char *prefix)
{
    for (size_t at = keys->count; at-- > 0;)
        if (assay_starts_with(keys->items[at].name, prefix))
            remove_at(keys, at);
}

const struct assay_key *assay_keys_find(const struct assay_keys *keys, const char *name)
{
    size_t at = position(keys, name);
    return at < keys->count ? &keys->items[at] : NULL;
}

const char *assay_keys_text(const struct assay_keys *keys, const char *name, const char *otherwise)
{
    const struct assay_key *key = assay_keys_find(keys, name);
    if (!key || key->is_array || key->type != ASSAY_VALUE_STRING)
        return otherwise;
    return key->bytes.data + sizeof(uint64_t);
}

double assay_keys_number(const struct assay_keys *keys, const char *name, double otherwise)
{
    const struct assay_key *key = assay_keys_find(keys, name);
    if (!key || key->is_array || key->type == ASSAY_VALUE_STRING)
        return otherwise;
    return assay_key_number(key, 0);
}

double assay_key_number(const struct assay_key *key, size_t index)
{
    const void *values = key->bytes.data;
    switch (key->type) {
    case ASSAY_VALUE_U8:
    case ASSAY_VALUE_BOOL:
        return ((const uint8_t *)values)[index];
    case ASSAY_VALUE_I8:
        return ((const int8_t *)values)[index];
    case ASSAY_VALUE_U16:
        return ((const uint16_t *)values)[index];
    case ASSAY_VALUE_I16:
        return ((const int16_t *)values)[index];
    case ASSAY_VALUE_U32:
        return ((const uint32_t *)values)[index];
    case ASSAY_VALUE_I32:
        return ((const int32_t *)values)[index];
    case ASSAY_VALUE_F32:
        return ((const float *)values)[index];
    case ASSAY_VALUE_U64:
        return (double)((const uint64_t *)values)[index];
    case ASSAY_VALUE_I64:
        return (double)((const int64_t *)values)[index];
    case ASSAY_VALUE_F64:
        return ((const double *)values)[index];
    default:
        return NAN;
    }
}

struct assay_string assay_key_next_string(const struct assay_key *key, size_t *cursor)
{
    uint64_t size;
    memcpy(&size, key->bytes.data + *cursor, sizeof size);
    struct assay_string string = {key->bytes.data + *cursor + sizeof size, size};
    *cursor += sizeof size + size;
    return string;
}
