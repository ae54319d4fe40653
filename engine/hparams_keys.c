/* A hparams as GGUF keys, with llama.cpp's names and defaults. */
#include <math.h>
#include <string.h>

#include "engine/known_keys.h"
#include "engine/tokenizer/vocabulary.h"
#include "gguf/source.h"

static const char *const scaling_names[] = {
    [ASSAY_UNSCALED] = "none", [ASSAY_LINEAR] = "linear", [ASSAY_YARN] = "yarn"};

static const char *epsilon_key(const struct assay_hparams *hparams)
{
    return assay_has_trait(hparams, ASSAY_LAYER_NORM) ? "attention.layer_norm_epsilon"
                                                      : "attention.layer_norm_rms_epsilon";
}

static const struct assay_key *find(const struct assay_keys *keys, const char *suffix)
{
    char name[128];
    return assay_keys_find(keys, assay_model_key(name, keys, suffix));
}

static double number(const struct assay_keys *keys, const char *suffix, double otherwise)
{
    char name[128];
    return assay_keys_number(keys, assay_model_key(name, keys, suffix), otherwise);
}

/* For a key that the family reads, and whose form has therefore been checked. */
static size_t count(const struct assay_keys *keys, const char *suffix, size_t otherwise)
{
    return (size_t)number(keys, suffix, (double)otherwise);
}

/* llama.cpp takes 0 for none. */
static double multiplier(const struct assay_keys *keys, const char *suffix, double otherwise)
{
    double value = number(keys, suffix, 0);
    return value != 0 ? value : otherwise;
}

static int read_rope(struct assay_hparams *hparams, const struct assay_keys *keys,
                     struct assay_error *err)
{
    char name[128];
    const char *kind =
        assay_keys_text(keys, assay_model_key(name, keys, "rope.scaling.type"), "linear");
    size_t scaling = 0;
    while (scaling < ASSAY_COUNT(scaling_names) && strcmp(kind, scaling_names[scaling]) != 0)
        scaling++;
    if (scaling == ASSAY_COUNT(scaling_names))
        return assay_fail(err, "RoPE scaling of the kind '%s' is not supported", kind);
    double factor = number(keys, "rope.scaling.factor", number(keys, "rope.scale_linear", 0));
    bool scaled = scaling != ASSAY_UNSCALED && factor != 0;
    hparams->rope = (struct assay_rope){
        .dims = count(keys, "rope.dimension_count", hparams->head_dim),
        .base = number(keys, "rope.freq_base", 10000),
        .scaling = scaled ? (enum assay_rope_scaling)scaling : ASSAY_UNSCALED,
        .factor = scaled ? factor : 1,
        .original_context =
            count(keys, "rope.scaling.original_context_length", hparams->n_ctx_train),
    };
    if (assay_has_trait(hparams, ASSAY_MLA) && hparams->rope.scaling == ASSAY_YARN) {
        hparams->rope.log_multiplier = number(keys, "rope.scaling.yarn_log_multiplier", 0);
        if (hparams->rope.log_multiplier == 0)
            return assay_fail(
                err,
                "YaRN without rope.scaling.yarn_log_multiplier is not supported in this family");
    }
    return 0;
}

/* The same as `count` for a key that may have a number for each layer. */
static size_t count_in(const struct assay_keys *keys, const char *suffix, size_t layer,
                       size_t otherwise)
{
    const struct assay_key *key = find(keys, suffix);
    if (!key || !key->is_array)
        return count(keys, suffix, otherwise);
    return layer < key->count ? (size_t)assay_key_number(key, layer) : 0;
}

static const char pattern_key[] = "attention.sliding_window_pattern",
                  recurrent_key[] = "attention.recurrent_layers",
                  kv_heads_key[] = "attention.head_count_kv", ffn_key[] = "feed_forward_length";

/* Which layers are local: a list says, or else a period. */
static void read_kinds(struct assay_hparams *hparams, const struct assay_keys *keys)
{
    const struct assay_key *pattern = find(keys, pattern_key);
    const char *list = NULL;
    if (assay_has_trait(hparams, ASSAY_DELTA_NET) && find(keys, recurrent_key))
        list = recurrent_key;
    else if (assay_has_trait(hparams, ASSAY_WINDOW) && pattern && pattern->is_array)
        list = pattern_key;
    else if (assay_has_trait(hparams, ASSAY_WINDOW))
        hparams->period = count(keys, pattern_key, hparams->period);
    if (list)
        hparams->period = 0;
    /* With a period of 0, they all are. */
    for (size_t layer = 0; layer < assay_min(hparams->n_layers, ASSAY_MAX_LAYERS); layer++)
        hparams->local[layer] = !list || count_in(keys, list, layer, 0);
}

/* Each size is taken from the last layer of its kind; the tensors' shapes vouch for the others. */
static void read_layers(struct assay_hparams *hparams, const struct assay_keys *keys)
{
    read_kinds(hparams, keys);
    hparams->n_kv_heads = hparams->sliding.n_kv_heads =
        count_in(keys, kv_heads_key, 0, hparams->n_heads);
    hparams->ffn_dim = count_in(keys, ffn_key, 0, 0);
    hparams->kv_shared_ffn_dim = count_in(keys, ffn_key, hparams->n_layers - 1, 0);
    const bool listed = assay_has_trait(hparams, ASSAY_WINDOW) && !hparams->period;
    for (size_t layer = 0; listed && layer < assay_min(hparams->n_layers, ASSAY_MAX_LAYERS);
         layer++)
        *(hparams->local[layer] ? &hparams->sliding.n_kv_heads : &hparams->n_kv_heads) =
            count_in(keys, kv_heads_key, layer, hparams->n_heads);
}

static int read_gating(struct assay_hparams *hparams, const struct assay_keys *keys,
                       struct assay_error *err)
{
    struct assay_moe *mixture = &hparams->moe;
    size_t function = count(keys, "expert_gating_func", 0);
    /* Early files of GLM-4.7-Flash lack the key, and llama.cpp knows them by these sizes. */
    if (!function && (hparams->n_layers == 47 || hparams->n_layers == 48) &&
        hparams->vocab_size == 154880)
        function = 2;
    if (function > 2)
        return assay_fail(err, "expert_gating_func %zu is not supported", function);
    mixture->gating.share = function == 2 ? ASSAY_BY_SIGMOID : ASSAY_BY_SOFTMAX;
    mixture->gating.unnormalized = number(keys, "expert_weights_norm", false) == 0;
    mixture->scale = multiplier(keys, "expert_weights_scale", 1);
    mixture->shared_width = count(keys, "expert_shared_count", 0) * mixture->width;
    return 0;
}

static int read_heads(struct assay_hparams *hparams, const struct assay_keys *keys,
                      struct assay_error *err)
{
    hparams->head_dim =
        count(keys, "attention.key_length", hparams->hidden_dim / assay_max(hparams->n_heads, 1));
    const size_t value_size = count(keys, "attention.value_length", hparams->head_dim);
    if (assay_has_trait(hparams, ASSAY_UNEVEN_LAYERS))
        hparams->sliding.rope.dims =
            count(keys, "rope.dimension_count_swa", hparams->sliding.head_dim);
    if (!assay_has_trait(hparams, ASSAY_MLA))
        return value_size == hparams->head_dim
                   ? 0
                   : assay_fail(err, "keys and values of different sizes are not supported");
    hparams->mla.expanded = !count(keys, "attention.key_length_mla", 0);
    hparams->head_dim = count(keys, "attention.key_length_mla", hparams->head_dim);
    hparams->mla.value_size = count(keys, "attention.value_length_mla", value_size);
    hparams->n_kv_heads = hparams->n_heads;
    return 0;
}

static void read_members(struct assay_hparams *hparams, const struct assay_keys *keys)
{
    for (const struct assay_known_key *key = assay_known_keys; key->name; key++) {
        void *member = (char *)hparams + key->member;
        if (!key->member || !assay_reads_key(hparams->family, key))
            continue;
        if (key->form == ASSAY_REAL)
            *(double *)member = number(keys, key->name, *(double *)member);
        else
            *(size_t *)member = count(keys, key->name, *(size_t *)member);
    }
}

static int read_keys(struct assay_hparams *hparams, const struct assay_keys *keys,
                     struct assay_error *err)
{
    const struct assay_key *tokens = assay_tokenizer_array(keys, "tokens", ASSAY_VALUE_STRING);
    const size_t blocks = count(keys, "block_count", 0);
    hparams->n_nextn_layers = assay_min(count(keys, "nextn_predict_layers", 0), blocks);
    hparams->n_layers = blocks - hparams->n_nextn_layers;
    hparams->hidden_dim = count(keys, "embedding_length", 0);
    hparams->n_heads = count(keys, "attention.head_count", 0);
    hparams->vocab_size = tokens ? tokens->count : count(keys, "vocab_size", 0);
    hparams->n_ctx_train = count(keys, "context_length", 0);
    hparams->n_experts = count(keys, "expert_count", 0);
    hparams->n_experts_used = count(keys, "expert_used_count", 0);
    hparams->epsilon = number(keys, epsilon_key(hparams), NAN);
    hparams->sliding.rope.base = 10000;
    read_members(hparams, keys);
    read_layers(hparams, keys);
    if (read_heads(hparams, keys, err) != 0 ||
        (assay_has_trait(hparams, ASSAY_STATED_GATING) && read_gating(hparams, keys, err) != 0))
        return -1;
    hparams->scales = (struct assay_scales){
        multiplier(keys, "embedding_scale", 1), multiplier(keys, "residual_scale", 1),
        multiplier(keys, "attention.scale", 1 / sqrt((double)hparams->head_dim)),
        number(keys, "logit_scale", NAN)};
    return read_rope(hparams, keys, err);
}

int assay_hparams_read(struct assay_hparams *hparams, const struct assay_keys *keys,
                       struct assay_error *err)
{
    const struct assay_family *family =
        assay_family_by_name(assay_keys_text(keys, "general.architecture", ""), err);
    if (!family || assay_check_key_names(keys, family, err) != 0)
        return assay_fail_unrunnable(err);
    assay_hparams_begin(hparams, family);
    if (read_keys(hparams, keys, err) != 0)
        return assay_fail_unrunnable(err);
    if (assay_hparams_settle(hparams, err) != 0)
        return -1;
    return assay_check_unread_keys(keys, hparams, err) != 0 ? assay_fail_unrunnable(err) : 0;
}

static void write_count(struct assay_keys *keys, const char *suffix, size_t value)
{
    char name[128];
    assay_keys_set_u32(keys, assay_model_key(name, keys, suffix), value);
}

static void write_real(struct assay_keys *keys, const char *suffix, double value)
{
    char name[128];
    assay_keys_set_f32(keys, assay_model_key(name, keys, suffix), value);
}

static void write_rope(struct assay_keys *keys, const struct assay_rope *rope)
{
    char name[128];
    write_count(keys, "rope.dimension_count", rope->dims);
    write_real(keys, "rope.freq_base", rope->base);
    if (rope->scaling == ASSAY_UNSCALED)
        return;
    assay_keys_set_text(keys, assay_model_key(name, keys, "rope.scaling.type"),
                        scaling_names[rope->scaling]);
    write_real(keys, "rope.scaling.factor", rope->factor);
    if (rope->scaling == ASSAY_YARN)
        write_count(keys, "rope.scaling.original_context_length", rope->original_context);
    if (rope->log_multiplier != 0)
        write_real(keys, "rope.scaling.yarn_log_multiplier", rope->log_multiplier);
}

/* One number if all layers have the same. */
static void write_by_layer(struct assay_keys *keys, const char *suffix, const uint32_t *values,
                           size_t layers)
{
    char name[128];
    if (memcmp(values, values + 1, (layers - 1) * sizeof *values) == 0)
        write_count(keys, suffix, values[0]);
    else
        assay_keys_set_numbers(keys, assay_model_key(name, keys, suffix), ASSAY_VALUE_U32, values,
                               layers);
}

static void write_layers(struct assay_keys *keys, const struct assay_hparams *hparams)
{
    char name[128];
    const bool absorbed = hparams->mla.rank && !hparams->mla.expanded;
    uint32_t ffn_widths[ASSAY_MAX_LAYERS] = {0}, n_kv_heads[ASSAY_MAX_LAYERS] = {0};
    for (size_t layer = 0; layer < hparams->n_layers; layer++) {
        ffn_widths[layer] = (uint32_t)assay_layer_of(hparams, layer).ffn_dim;
        n_kv_heads[layer] = absorbed ? 1 : (uint32_t)assay_layer_of(hparams, layer).n_kv_heads;
    }
    write_by_layer(keys, ffn_key, ffn_widths, hparams->n_layers);
    write_count(keys, "vocab_size", hparams->vocab_size);
    write_count(keys, "attention.head_count", hparams->n_heads);
    write_by_layer(keys, kv_heads_key, n_kv_heads, hparams->n_layers);
    write_count(keys, "attention.key_length",
                absorbed ? assay_hparams_dim(hparams, ASSAY_LATENT_WIDTH, 0) : hparams->head_dim);
    write_count(keys, "attention.value_length",
                absorbed            ? hparams->mla.rank
                : hparams->mla.rank ? hparams->mla.value_size
                                    : hparams->head_dim);
    if (absorbed) {
        write_count(keys, "attention.key_length_mla", hparams->head_dim);
        write_count(keys, "attention.value_length_mla", hparams->mla.value_size);
    }
    if (assay_has_trait(hparams, ASSAY_UNEVEN_LAYERS)) {
        write_count(keys, "attention.value_length_swa", hparams->sliding.head_dim);
        write_count(keys, "rope.dimension_count_swa", hparams->sliding.rope.dims);
        assay_keys_set_numbers(keys, assay_model_key(name, keys, pattern_key), ASSAY_VALUE_BOOL,
                               hparams->local, hparams->n_layers);
    } else if (!hparams->period && assay_has_trait(hparams, ASSAY_WINDOW | ASSAY_DELTA_NET)) {
        const char *list = assay_has_trait(hparams, ASSAY_WINDOW) ? pattern_key : recurrent_key;
        assay_keys_set_numbers(keys, assay_model_key(name, keys, list), ASSAY_VALUE_BOOL,
                               hparams->local, hparams->n_layers);
    } else if (assay_has_trait(hparams, ASSAY_WINDOW)) {
        write_count(keys, pattern_key, hparams->period);
    }
}

static void write_experts(struct assay_keys *keys, const struct assay_hparams *hparams)
{
    char name[128];
    const struct assay_moe *mixture = &hparams->moe;
    write_count(keys, "expert_count", hparams->n_experts);
    write_count(keys, "expert_used_count", hparams->n_experts_used);
    if (!assay_has_trait(hparams, ASSAY_STATED_GATING))
        return;
    write_count(keys, "expert_gating_func", mixture->gating.share == ASSAY_BY_SIGMOID ? 2 : 1);
    assay_keys_set_bool(keys, assay_model_key(name, keys, "expert_weights_norm"),
                        !mixture->gating.unnormalized);
    write_real(keys, "expert_weights_scale", mixture->scale);
    write_count(keys, "expert_shared_count", mixture->shared_width / mixture->width);
}

/* Text has one position where images have three, so any sections that take turns through all the
 * pairs do. These are 11, 11 and 10 for the published models, as their configs have them. */
static void write_delta_net(struct assay_keys *keys, const struct assay_hparams *hparams)
{
    char name[128];
    const int32_t pairs = (int32_t)hparams->rope.dims / 2,
                  sections[] = {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0};
    assay_keys_set_numbers(keys, assay_model_key(name, keys, "rope.dimension_sections"),
                           ASSAY_VALUE_I32, sections, ASSAY_COUNT(sections));
    write_count(keys, "ssm.inner_size", assay_hparams_dim(hparams, ASSAY_DELTA_WIDTH, 0));
}

static void write_members(struct assay_keys *keys, const struct assay_hparams *hparams)
{
    for (const struct assay_known_key *key = assay_known_keys; key->name; key++) {
        const void *member = (const char *)hparams + key->member;
        if (!key->member || !assay_reads_key(hparams->family, key))
            continue;
        if (key->form == ASSAY_REAL)
            write_real(keys, key->name, *(const double *)member);
        else if (*(const size_t *)member || !key->optional)
            write_count(keys, key->name, *(const size_t *)member);
    }
}

void assay_hparams_write(struct assay_keys *keys, const struct assay_hparams *hparams)
{
    assay_keys_set_text(keys, "general.architecture", hparams->family->name);
    write_count(keys, "block_count", hparams->n_layers);
    write_count(keys, "context_length", hparams->n_ctx_train);
    write_count(keys, "embedding_length", hparams->hidden_dim);
    write_layers(keys, hparams);
    write_real(keys, epsilon_key(hparams), hparams->epsilon);
    if (hparams->family->rope != ASSAY_NO_ROPE)
        write_rope(keys, &hparams->rope);
    if (hparams->n_experts)
        write_experts(keys, hparams);
    if (assay_has_trait(hparams, ASSAY_DELTA_NET))
        write_delta_net(keys, hparams);
    if (assay_has_trait(hparams, ASSAY_MULTIPLIERS)) {
        write_real(keys, "embedding_scale", hparams->scales.embedding);
        write_real(keys, "residual_scale", hparams->scales.residual);
        write_real(keys, "attention.scale", hparams->scales.attention);
        write_real(keys, "logit_scale", hparams->scales.logit_divisor);
    }
    write_members(keys, hparams);
}
