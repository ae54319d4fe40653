/* A model's metadata: GGUF keys in file order, each value kept as the bytes that a file holds. */
#ifndef ASSAY_GGUF_KEYS_H
#define ASSAY_GGUF_KEYS_H

#include <stdint.h>

#include "base/text.h"

/* The numbers are those in GGUF files. */
enum assay_value_type {
    ASSAY_VALUE_U8,
    ASSAY_VALUE_I8,
    ASSAY_VALUE_U16,
    ASSAY_VALUE_I16,
    ASSAY_VALUE_U32,
    ASSAY_VALUE_I32,
    ASSAY_VALUE_F32,
    ASSAY_VALUE_BOOL,
    ASSAY_VALUE_STRING,
    ASSAY_VALUE_ARRAY,
    ASSAY_VALUE_U64,
    ASSAY_VALUE_I64,
    ASSAY_VALUE_F64,
    ASSAY_VALUE_LIMIT
};

struct assay_value_info {
    const char *name;
    size_t bytes; /* 0 for strings and arrays */
};

extern const struct assay_value_info assay_value_types[ASSAY_VALUE_LIMIT];

struct assay_key {
    char *name;
    enum assay_value_type type; /* of the value, or of an array's elements */
    bool is_array;
    size_t count;              /* 1 unless an array */
    struct assay_buffer bytes; /* the values end to end; each string after its 64-bit length */
};

/* Start from {0}. Running out of memory is remembered for assay_keys_check. */
struct assay_keys {
    struct assay_key *items;
    size_t count, capacity;
    bool failed;
};

void assay_keys_free(struct assay_keys *keys);
int assay_keys_check(const struct assay_keys *keys, struct assay_error *err);

/* Setters replace a key of the same name, in its place. */
void assay_keys_set(struct assay_keys *keys, const struct assay_key *key);
void assay_keys_set_scalar(struct assay_keys *keys, const char *name, enum assay_value_type type,
                           const void *value);
void assay_keys_set_u32(struct assay_keys *keys, const char *name, size_t value);
void assay_keys_set_f32(struct assay_keys *keys, const char *name, double value);
void assay_keys_set_bool(struct assay_keys *keys, const char *name, bool value);
void assay_keys_set_text(struct assay_keys *keys, const char *name, const char *text);
void assay_keys_set_numbers(struct assay_keys *keys, const char *name, enum assay_value_type type,
                            const void *values, size_t count);
void assay_keys_set_strings(struct assay_keys *keys, const char *name,
                            const struct assay_string *strings, size_t count);
void assay_keys_copy(struct assay_keys *keys, const struct assay_keys *from);

/* False if there was no such key. */
bool assay_keys_remove(struct assay_keys *keys, const char *name);
void assay_keys_remove_prefix(struct assay_keys *keys, const char *prefix);

/* NULL if absent. */
const struct assay_key *assay_keys_find(const struct assay_keys *keys, const char *name);

/* The value of a key that is one string, or one number or flag; else `otherwise`. */
const char *assay_keys_text(const struct assay_keys *keys, const char *name, const char *otherwise);
double assay_keys_number(const struct assay_keys *keys, const char *name, double otherwise);

/* Element `index` of a key that holds numbers or flags. */
double assay_key_number(const struct assay_key *key, size_t index);

/* The string at byte `*cursor` (start from 0) of a key that holds strings. Advances the cursor. */
struct assay_string assay_key_next_string(const struct assay_key *key, size_t *cursor);

/* Appends a string as GGUF stores it. */
void assay_append_gguf_string(struct assay_buffer *out, struct assay_string string);

#endif
