#include "engine/kv.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static const struct assay_type *cache_type(const char *text, size_t size)
{
    char name[16];
    snprintf(name, sizeof name, "%.*s", (int)size, text);
    for (const struct assay_type *type = assay_types; type < assay_types + ASSAY_TABLE_LIMIT;
         type++)
        if (type->round &&
            strcasecmp(type->name, strcasecmp(name, "int8") == 0 ? "q8_0" : name) == 0)
            return type;
    return NULL;
}

int assay_kv_parse(struct assay_kv *kv, const char *text, struct assay_error *err)
{
    size_t size = strcspn(text, "/");
    *kv = (struct assay_kv){.keys = cache_type(text, size)};
    kv->values = text[size] ? cache_type(text + size + 1, strlen(text + size + 1)) : kv->keys;
    if (!kv->keys || !kv->values)
        return assay_fail(
            err,
            "unknown cache type '%s': expected f32, f16, bf16, q8_0 (int8), q5_1, q5_0, q4_1, "
            "q4_0, iq4_nl, turbo4 or turbo3, or two of them as K/V",
            text);
    return 0;
}

struct assay_kv assay_kv_with(struct assay_kv kv, bool rotated, size_t tail)
{
    bool quantized = assay_is_quantized(kv.keys) || assay_is_quantized(kv.values);
    kv.unrotated = quantized && !rotated;
    kv.tail = quantized ? tail : 0;
    return kv;
}

bool assay_same_kv(struct assay_kv a, struct assay_kv b)
{
    return a.keys == b.keys && a.values == b.values && a.unrotated == b.unrotated &&
           a.tail == b.tail;
}

char *assay_kv_name(char out[ASSAY_KV_NAME], struct assay_kv kv)
{
    bool same = kv.keys == kv.values;
    int size = snprintf(out, ASSAY_KV_NAME, "%s%s%s%s", kv.keys->name, same ? "" : "/",
                        same ? "" : kv.values->name, kv.unrotated ? " unrotated" : "");
    if (kv.tail)
        snprintf(out + size, ASSAY_KV_NAME - (size_t)size, " tail %zu", kv.tail);
    for (char *c = out; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return out;
}

int assay_kv_check(struct assay_kv kv, size_t head_dim, struct assay_error *err)
{
    char name[ASSAY_KV_NAME];
    size_t block = kv.keys->block_weights > kv.values->block_weights ? kv.keys->block_weights
                                                                     : kv.values->block_weights;
    if (head_dim % block != 0)
        return assay_fail(err,
                          "a %s cache needs heads of a multiple of %zu values, but these hold %zu",
                          assay_kv_name(name, kv), block, head_dim);
    return 0;
}

double assay_kv_bytes(struct assay_kv kv, size_t keys, size_t values, size_t context)
{
    double recent = kv.tail < context ? (double)kv.tail / (double)context : 1;
    size_t old_bytes = assay_row_bytes(kv.keys, keys) + assay_row_bytes(kv.values, values);
    return (1 - recent) * (double)old_bytes + recent * (double)((keys + values) * sizeof(uint16_t));
}

static struct assay_rotation rotation(struct assay_kv kv, const struct assay_type *type,
                                      size_t head_dim, size_t size)
{
    if (!assay_is_quantized(type) || head_dim % 64 != 0 || kv.unrotated)
        return (struct assay_rotation){0};
    return (struct assay_rotation){size, type->id >= ASSAY_TYPE_LIMIT};
}

struct assay_rotation assay_key_rotation(struct assay_kv kv, size_t head_dim)
{
    size_t largest_power_of_two = head_dim & (~head_dim + 1);
    return rotation(kv, kv.keys, head_dim, largest_power_of_two);
}

struct assay_rotation assay_value_rotation(struct assay_kv kv, size_t head_dim)
{
    return rotation(kv, kv.values, head_dim, 64);
}
