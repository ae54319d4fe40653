#include "engine/model_keys.h"

#include <math.h>
#include <string.h>

#include "gguf/source.h"

bool assay_key_holds(const struct assay_key *key, double value)
{
    if (key->type == ASSAY_VALUE_STRING)
        return false;
    for (size_t i = 0; i < key->count; i++)
        if (!(fabs(assay_key_number(key, i) - value) <= 1e-6 * fabs(value)))
            return false;
    return true;
}

bool assay_any_value(const struct assay_key *key, const struct assay_hparams *hparams)
{
    (void)key;
    (void)hparams;
    return true;
}

bool assay_if_zero(const struct assay_key *key, const struct assay_hparams *hparams)
{
    (void)hparams;
    return assay_key_holds(key, 0);
}

const struct assay_key *assay_find_model_key(const struct assay_keys *keys, const char *name)
{
    char whole[128];
    return assay_keys_find(keys, assay_model_key(whole, keys, name));
}

double assay_read_real(const struct assay_keys *keys, const char *name, double otherwise)
{
    char whole[128];
    return assay_keys_number(keys, assay_model_key(whole, keys, name), otherwise);
}

size_t assay_read_count(const struct assay_keys *keys, const char *name, size_t otherwise)
{
    return (size_t)assay_read_real(keys, name, (double)otherwise);
}

double assay_read_layer_real(const struct assay_keys *keys, const char *name, size_t layer,
                             double otherwise)
{
    const struct assay_key *key = assay_find_model_key(keys, name);
    if (!key || !key->is_array)
        return assay_read_real(keys, name, otherwise);
    return layer < key->count ? assay_key_number(key, layer) : 0;
}

size_t assay_read_layer_count(const struct assay_keys *keys, const char *name, size_t layer,
                              size_t otherwise)
{
    return (size_t)assay_read_layer_real(keys, name, layer, (double)otherwise);
}

void assay_write_real(struct assay_keys *keys, const char *name, double value)
{
    char whole[128];
    assay_keys_set_f32(keys, assay_model_key(whole, keys, name), value);
}

void assay_write_count(struct assay_keys *keys, const char *name, size_t value)
{
    char whole[128];
    assay_keys_set_u32(keys, assay_model_key(whole, keys, name), value);
}

void assay_write_layer_counts(struct assay_keys *keys, const char *name, const uint32_t *values,
                              size_t n_layers)
{
    char whole[128];
    if (memcmp(values, values + 1, (n_layers - 1) * sizeof *values) == 0)
        assay_write_count(keys, name, values[0]);
    else
        assay_keys_set_numbers(keys, assay_model_key(whole, keys, name), ASSAY_VALUE_U32, values,
                               n_layers);
}
