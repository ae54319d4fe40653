#include "engine/kv.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static const struct assay_type *cache_type(const char *text, size_t size)
{
    char name[16];
    snprintf(name, sizeof name, "%.*s", (int)size, text);
    const struct assay_type *type =
        assay_type_by_name(strcasecmp(name, "int8") == 0 ? "q8_0" : name);
    return type && type->round ? type : NULL;
}

int assay_kv_parse(struct assay_kv *kv, const char *text, struct assay_error *err)
{
    size_t size = strcspn(text, "/");
    kv->keys = cache_type(text, size);
    kv->values = text[size] ? cache_type(text + size + 1, strlen(text + size + 1)) : kv->keys;
    if (!kv->keys || !kv->values)
        return assay_fail(err,
                          "unknown cache type '%s': expected f16, bf16, f32 or q8_0 (int8), or two "
                          "of them as K/V",
                          text);
    return 0;
}

char *assay_kv_name(char out[32], struct assay_kv kv)
{
    if (kv.keys == kv.values)
        snprintf(out, 32, "%s", kv.keys->name);
    else
        snprintf(out, 32, "%s/%s", kv.keys->name, kv.values->name);
    for (char *c = out; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return out;
}

int assay_kv_check(struct assay_kv kv, size_t head_size, struct assay_error *err)
{
    char name[32];
    if (head_size % kv.keys->block_weights != 0 || head_size % kv.values->block_weights != 0)
        return assay_fail(err,
                          "a %s cache needs heads of a multiple of 32 values, but these hold %zu",
                          assay_kv_name(name, kv), head_size);
    return 0;
}

size_t assay_key_rotation(struct assay_kv kv, size_t head_size)
{
    size_t largest_power_of_two = head_size & (~head_size + 1);
    return assay_is_quantized(kv.keys) && head_size % 64 == 0 ? largest_power_of_two : 0;
}

size_t assay_value_rotation(struct assay_kv kv, size_t head_size)
{
    return assay_is_quantized(kv.values) && head_size % 64 == 0 ? 64 : 0;
}
