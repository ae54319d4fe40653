/* Sets one member of a JSON object in a result. */
#ifndef ASSAY_EVAL_MEMBERS_H
#define ASSAY_EVAL_MEMBERS_H

#include <stdint.h>

#include "base/json.h"

/* Bytes that are not UTF-8 become U+FFFD. */
static inline void assay_result_set_text(json_t *object, const char *name, const char *text)
{
    json_object_set_new(object, name, assay_json_string(assay_string_of(text)));
}

static inline void assay_result_set_count(json_t *object, const char *name, uint64_t value)
{
    json_object_set_new(object, name, json_integer((json_int_t)value));
}

/* A value that is not finite becomes null. */
static inline void assay_result_set_real(json_t *object, const char *name, double value)
{
    json_object_set_new(object, name, assay_json_number(value));
}

/* A new integer, or null if `index` is negative. */
static inline json_t *assay_index_json(long index)
{
    return index >= 0 ? json_integer(index) : json_null();
}

#endif
