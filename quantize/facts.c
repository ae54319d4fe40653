#include "quantize/facts.h"

#include <string.h>

#include "engine/family.h"
#include "engine/mtp_tensors.h"
#include "gguf/scales.h"

/* Names and classes are those of llama-quantize. Each list is one for assay_name_has_part. */
/* clang-format off */
#define INKLING_PARTS \
    "_conv.weight", "_clip.weight", "_res_query.weight", "attn_rel_bias.weight", ".loop_"
#define INDEXER_PARTS "indexer.attn_q_b", "indexer.attn_k", "indexer.proj"

static const struct architecture {
    const char *name;
    const char *copied[16], *kept_at_8_bits[4];
    long layers_of_70b; /* by which llama.cpp knows that size */
    unsigned facts;
} architectures[] = {
    {"deci", .layers_of_70b = 80},
    {"falcon", .facts = ASSAY_FALCON},
    {"glm5-next",
     .copied = {INDEXER_PARTS, "indexer_compressor_gate", "indexer_compressor_ape", "hc_",
                "ssm_f_a.weight", "ssm_f_b.weight", "ssm_g_a.weight", "ssm_g_b.weight",
                "ssm_beta.weight", "attn_kv_a_mqa.weight", "attn_k_b.weight", "attn_v_b.weight"},
     .kept_at_8_bits = {"attn_q_a", "attn_q_b", "nextn.eh_proj"}},
    {"inkling2", .copied = {INKLING_PARTS}},
    {"inkling2_loop", .copied = {INKLING_PARTS}},
    {"jais2", .layers_of_70b = 68},
    {"kimi-k31", .copied = {INDEXER_PARTS}},
    {"limite", .copied = {"attn_gate.weight", "attn_ve_gate.weight", "mudd_"}},
    {"llama", .layers_of_70b = 80},
    {"llama-embed", .layers_of_70b = 80},
    {"metis16",
     .copied = {"^depth_mem_", "^cont_", "stream_embd", "attn_pass_lora", "ffn_exp_embd", "hc_"}},
    {"muse-spark", .kept_at_8_bits = {"ffn_latent", "attn_gate.weight"}},
    {"olmo", .layers_of_70b = 80},
    {"qwen2", .layers_of_70b = 80},
    {"vllm-decision2", .copied = {"^decision."}},
    {"xing4_0", .copied = {"hc_"}},
    {"zaya1", .copied = {"ffn_router_", "cca_conv_grp"}},
};

/* The first that matches decides. */
static const struct {
    const char *parts[5];
    enum assay_fact class;
} classes[] = {
    {{"attn_v.weight", "attn_qkv.weight", "attn_qkv_gate.weight", "attn_kv_b.weight"}, ASSAY_IS_V},
    {{"attn_k.weight"}, ASSAY_IS_K},
    {{"attn_q.weight"}, ASSAY_IS_Q},
    {{"attn_output.weight"}, ASSAY_IS_O},
    {{"ffn_up"}, ASSAY_IS_UP},
    {{"ffn_gate"}, ASSAY_IS_GATE},
    {{"ffn_down"}, ASSAY_IS_DOWN},
};
/* clang-format on */

static const char *const expert_parts[] = {"_exps.", "_chexps.", NULL};
static const char *const kv_parts[] = {"attn_k.weight", "attn_v.weight", NULL};

static const struct architecture *architecture_of(const struct assay_keys *keys)
{
    static const struct architecture unlisted;
    const char *name = assay_keys_text(keys, "general.architecture", "");
    for (size_t i = 0; i < ASSAY_COUNT(architectures); i++)
        if (strcmp(name, architectures[i].name) == 0)
            return &architectures[i];
    return &unlisted;
}

bool assay_is_quantizable_in(const struct assay_source *source, const struct assay_tensor *tensor)
{
    return assay_is_quantizable(tensor) &&
           !assay_name_has_part(tensor->name, architecture_of(&source->keys)->copied);
}

bool assay_is_of_known_family(const struct assay_source *source)
{
    struct assay_error ignored;
    return assay_family_by_name(assay_keys_text(&source->keys, "general.architecture", ""),
                                &ignored) != NULL;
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
        if (assay_name_has_part(name, classes[i].parts))
            return classes[i].class;
    return 0;
}

/* A count among the model's keys; of a per-layer array, the first layer's. */
static long count_key(const struct assay_keys *keys, const char *suffix, long otherwise)
{
    char name[128];
    const struct assay_key *key = assay_keys_find(keys, assay_model_key(name, keys, suffix));
    double value = key && key->count ? assay_key_number(key, 0) : -1;
    return value >= 0 && value <= INT32_MAX ? (long)value : otherwise;
}

bool assay_is_unevaluated(const struct assay_source *source, const struct assay_tensor *tensor)
{
    const struct assay_keys *keys = &source->keys;
    const long layer = assay_tensor_layer(tensor->name),
               after = count_key(keys, "block_count", 0) - layer;
    return assay_is_of_mtp_layer(source, tensor) ||
           (layer >= 0 && after > 0 && assay_name_has_part(tensor->name, kv_parts) &&
            after <= count_key(keys, "attention.shared_kv_layers", 0));
}

bool assay_is_of_mtp_layer(const struct assay_source *source, const struct assay_tensor *tensor)
{
    const struct assay_keys *keys = &source->keys;
    const long layer = assay_tensor_layer(tensor->name),
               after = count_key(keys, "block_count", 0) - layer;
    return layer >= 0 && after > 0 && after <= count_key(keys, "nextn_predict_layers", 0);
}

bool assay_can_add_scale(const struct assay_source *source, const struct assay_tensor *matrix)
{
    return assay_takes_scale(source, matrix) && assay_is_of_known_family(source) &&
           !assay_is_of_mtp_layer(source, matrix);
}

bool assay_is_uncalibrated(const struct assay_source *source, const struct assay_tensor *tensor)
{
    return assay_is_unevaluated(source, tensor) && !assay_mtp_multiplies_by(source, tensor);
}

static unsigned model_facts(const struct assay_keys *keys)
{
    const struct architecture *architecture = architecture_of(keys);
    const long heads = count_key(keys, "attention.head_count", 0),
               n_kv_heads = count_key(keys, "attention.head_count_kv", heads),
               experts = count_key(keys, "expert_count", 0),
               layers =
                   count_key(keys, "block_count", 0) - count_key(keys, "nextn_predict_layers", 0);
    bool large = architecture->layers_of_70b && layers == architecture->layers_of_70b;
    if (large && assay_starts_with(architecture->name, "llama"))
        large = heads != n_kv_heads; /* or else it is the 65B model */
    unsigned facts = architecture->facts;
    if (n_kv_heads && heads / n_kv_heads >= 4)
        facts |= ASSAY_GQA_4;
    if (experts >= 4)
        facts |= ASSAY_4_EXPERTS_OR_MORE;
    if (experts == 8)
        facts |= ASSAY_8_EXPERTS;
    if (large)
        facts |= ASSAY_70B;
    return facts;
}

/* llama.cpp counts a layer each time that it runs, and Granite Switch's router as one more. */
static long count_layers(const struct assay_keys *keys)
{
    const char *name = assay_keys_text(keys, "general.architecture", "");
    long layers = count_key(keys, "block_count", 0);
    if (strcmp(name, "graniteswitch") == 0)
        layers += 1;
    else if (strcmp(name, "nanbeige") == 0)
        layers *= count_key(keys, "num_loops", 1);
    else if (strcmp(name, "inkling2_loop") == 0)
        layers += (count_key(keys, "loop.count", 1) - 1) *
                  (count_key(keys, "loop.end", 0) - count_key(keys, "loop.start", 0));
    return layers >= 0 && layers <= INT32_MAX ? layers : 0;
}

static unsigned place_facts(long i, long n)
{
    const bool middle = i >= n / 8 && i < 7 * n / 8;
    unsigned facts = 0;
    if (i < 2)
        facts |= ASSAY_FIRST_2;
    if (i < 4)
        facts |= ASSAY_FIRST_4;
    if (i < n / 16)
        facts |= ASSAY_FIRST_16TH;
    if (i < n / 8)
        facts |= ASSAY_EARLY;
    if (middle)
        facts |= ASSAY_MIDDLE;
    if (!middle || (i - n / 8) % 3 == 2)
        facts |= ASSAY_BOOSTED;
    return facts;
}

static int by_layer_and_name(const void *left, const void *right, void *tensors)
{
    const char *a = ((const struct assay_tensor *)tensors)[*(const size_t *)left].name;
    const char *b = ((const struct assay_tensor *)tensors)[*(const size_t *)right].name;
    long x = assay_tensor_layer(a), y = assay_tensor_layer(b);
    return x != y ? (x > y) - (x < y) : strcmp(a, b);
}

/* How many tensors of each class have come so far, in llama-quantize's order. */
struct places {
    long layers, v_count;
    bool routed;
    long v, up, gate, down;
};

static unsigned take_place(struct places *places, const char *name, unsigned class)
{
    long counted;
    if (class == ASSAY_IS_V)
        return place_facts(places->v++, places->v_count);
    if (class == ASSAY_IS_UP)
        counted = places->up++;
    else if (class == ASSAY_IS_GATE)
        counted = places->gate++;
    else if (class == ASSAY_IS_DOWN)
        counted = places->down++;
    else
        return 0;
    const long layer = assay_tensor_layer(name);
    return place_facts(places->routed && layer >= 0 ? layer : counted, places->layers) |
           (counted < places->layers / 8 ? ASSAY_EARLY_COUNTED : 0);
}

unsigned *assay_tensor_facts(const struct assay_source *source, struct assay_error *err)
{
    size_t count = source->tensor_count, *order = assay_alloc(count, sizeof *order, err);
    unsigned *facts = order ? assay_alloc(count, sizeof *facts, err) : NULL;
    if (!facts) {
        free(order);
        return NULL;
    }
    const struct architecture *architecture = architecture_of(&source->keys);
    const unsigned shared = model_facts(&source->keys);
    struct places places = {.layers = count_layers(&source->keys),
                            .routed = count_key(&source->keys, "expert_count", 0) > 1};
    for (size_t i = 0; i < count; i++) {
        order[i] = i;
        places.v_count += class_of(source, source->tensors[i].name) == ASSAY_IS_V;
    }
    qsort_r(order, count, sizeof *order, by_layer_and_name, source->tensors);
    for (size_t n = 0; n < count; n++) {
        const struct assay_tensor *tensor = &source->tensors[order[n]];
        const unsigned class =
            assay_is_quantizable_in(source, tensor) ? class_of(source, tensor->name) : 0;
        unsigned *own = &facts[order[n]];
        *own = shared | class | take_place(&places, tensor->name, class);
        if (!assay_name_has_part(tensor->name, expert_parts))
            *own |= ASSAY_UNROUTED;
        if (assay_name_has_part(tensor->name, architecture->kept_at_8_bits))
            *own |= ASSAY_KEPT_AT_8_BITS;
    }
    free(order);
    return facts;
}
