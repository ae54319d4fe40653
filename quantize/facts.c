#include "quantize/facts.h"

#include <string.h>

/* Names and classes are those of llama-quantize. */
static const char *const copied_parts[] = {
    "_norm.weight",
    "ffn_gate_inp.weight",
    "ssm_conv1d",
    "per_layer_model_proj",
    "altup",
    "laurel",
    "shortconv.conv.weight",
    "attn_rel_b.weight",
    ".position_embd",
    ".patch_embd",
    ".patch_merger",
    ".rel_pos",
    "sam.pos_embd",
    "sam.neck.",
    "sam.net_",
    "time_mix_first.weight",
    "time_mix_w0.weight",
    "time_mix_w1.weight",
    "time_mix_w2.weight",
    "time_mix_v0.weight",
    "time_mix_v1.weight",
    "time_mix_v2.weight",
    "time_mix_a0.weight",
    "time_mix_a1.weight",
    "time_mix_a2.weight",
    "time_mix_g1.weight",
    "time_mix_g2.weight",
    "time_mix_decay_w1.weight",
    "time_mix_decay_w2.weight",
    "time_mix_lerp_fused.weight",
};

static const struct {
    const char *part;
    enum assay_fact class;
} classes[] = {
    {"attn_v.weight", ASSAY_IS_V},    {"attn_qkv.weight", ASSAY_IS_V},
    {"attn_kv_b.weight", ASSAY_IS_V}, {"attn_k.weight", ASSAY_IS_K},
    {"attn_q.weight", ASSAY_IS_Q},    {"attn_output.weight", ASSAY_IS_O},
    {"ffn_up", ASSAY_IS_UP},          {"ffn_gate", ASSAY_IS_GATE},
    {"ffn_down", ASSAY_IS_DOWN},
};

bool assay_is_quantizable(const struct assay_tensor *tensor)
{
    static const char *const copied[] = {"position_embd.weight", "token_types.weight", NULL};
    for (size_t i = 0; i < ASSAY_COUNT(copied_parts); i++)
        if (strstr(tensor->name, copied_parts[i]))
            return false;
    return tensor->rows > 1 && tensor->type->decode && assay_ends_with(tensor->name, "weight") &&
           !assay_listed(tensor->name, copied);
}

bool assay_is_embedding(const char *name)
{
    return strcmp(name, "token_embd.weight") == 0 ||
           strcmp(name, "per_layer_token_embd.weight") == 0;
}

static unsigned class_of(const struct assay_source *source, const char *name)
{
    if (strcmp(name, "output.weight") == 0)
        return ASSAY_IS_OUTPUT;
    if (assay_is_embedding(name))
        return assay_source_find(source, "output.weight") ? ASSAY_IS_EMBEDDING : ASSAY_IS_OUTPUT;
    for (size_t i = 0; i < ASSAY_COUNT(classes); i++)
        if (strstr(name, classes[i].part))
            return classes[i].class;
    return 0;
}

/* Of a per-layer array, the first layer's. */
static long count_key(const struct assay_keys *keys, const char *suffix, long otherwise)
{
    char name[128];
    const struct assay_key *key = assay_keys_find(keys, assay_model_key(name, keys, suffix));
    double value = key && key->count ? assay_key_number(key, 0) : -1;
    return value >= 0 && value <= INT32_MAX ? (long)value : otherwise;
}

bool assay_is_idle(const struct assay_source *source, const struct assay_tensor *tensor)
{
    const struct assay_keys *keys = &source->keys;
    const long layer = assay_tensor_layer(tensor->name),
               after = count_key(keys, "block_count", 0) - layer;
    const bool cached = class_of(source, tensor->name) & (ASSAY_IS_K | ASSAY_IS_V);
    return layer >= 0 && after > 0 &&
           (after <= count_key(keys, "nextn_predict_layers", 0) ||
            (cached && after <= count_key(keys, "attention.shared_kv_layers", 0)));
}

static unsigned model_facts(const struct assay_keys *keys)
{
    const char *family = assay_keys_text(keys, "general.architecture", "");
    long heads = count_key(keys, "attention.head_count", 0);
    long kv_heads = count_key(keys, "attention.head_count_kv", heads);
    long experts = count_key(keys, "expert_count", 0);
    bool large =
        count_key(keys, "block_count", 0) == 80 &&
        (strcmp(family, "qwen2") == 0 || (strcmp(family, "llama") == 0 && heads != kv_heads));
    return (kv_heads && heads / kv_heads >= 4 ? ASSAY_GQA_4 : 0) |
           (experts >= 4 ? ASSAY_4_EXPERTS_OR_MORE : 0) | (experts == 8 ? ASSAY_8_EXPERTS : 0) |
           (large ? ASSAY_70B : 0);
}

static unsigned place_facts(long i, long n)
{
    bool middle = i >= n / 8 && i < 7 * n / 8;
    return (i < 2 ? ASSAY_FIRST_2 : 0) | (i < 4 ? ASSAY_FIRST_4 : 0) |
           (i < n / 16 ? ASSAY_FIRST_16TH : 0) | (i < n / 8 ? ASSAY_EARLY : 0) |
           (middle ? ASSAY_MIDDLE : 0) | (!middle || (i - n / 8) % 3 == 2 ? ASSAY_BOOSTED : 0);
}

static int by_layer_and_name(const void *left, const void *right, void *tensors)
{
    const char *a = ((const struct assay_tensor *)tensors)[*(const size_t *)left].name;
    const char *b = ((const struct assay_tensor *)tensors)[*(const size_t *)right].name;
    long x = assay_tensor_layer(a), y = assay_tensor_layer(b);
    return x != y ? (x > y) - (x < y) : strcmp(a, b);
}

unsigned *assay_tensor_facts(const struct assay_source *source, struct assay_error *err)
{
    size_t count = source->tensor_count, *order = assay_alloc(count, sizeof *order, err);
    unsigned *facts = order ? assay_alloc(count, sizeof *facts, err) : NULL;
    if (!facts) {
        free(order);
        return NULL;
    }
    unsigned shared = model_facts(&source->keys);
    long layers = count_key(&source->keys, "block_count", 0), v_count = 0, v_seen = 0,
         down_seen = 0;
    for (size_t i = 0; i < count; i++) {
        const struct assay_tensor *tensor = &source->tensors[i];
        order[i] = i;
        facts[i] = shared | (tensor->ne[2] > 1 ? ASSAY_STACKED : 0);
        facts[i] |= assay_is_quantizable(tensor) ? class_of(source, tensor->name) : 0;
        v_count += (facts[i] & ASSAY_IS_V) != 0;
    }
    qsort_r(order, count, sizeof *order, by_layer_and_name, source->tensors);
    for (size_t n = 0; n < count; n++) {
        size_t i = order[n];
        facts[i] |= facts[i] & ASSAY_IS_V
                        ? place_facts(v_seen++, v_count)
                        : place_facts(assay_tensor_layer(source->tensors[i].name), layers);
        if ((facts[i] & ASSAY_IS_DOWN) && down_seen++ < layers / 8)
            facts[i] |= ASSAY_EARLY_COUNTED;
    }
    free(order);
    return facts;
}
