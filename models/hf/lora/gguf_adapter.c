#include "models/hf/lora/gguf_adapter.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/model.h"
#include "models/hf/caveats.h"
#include "models/hf/lora/adapter.h"

/* The update of one GGUF matrix, or of one expert in a stack. */
struct pair {
    const struct assay_lora_change *change;
    enum assay_role role;
    struct assay_transform transform;
};

struct adapter {
    struct assay_config config;
    struct assay_lora lora;
    struct pair *pairs; /* a tensor's `origin` is twice an index, plus 1 for lora_b */
    size_t count;
};

/* llama.cpp loads an adapter for these, and then runs the model without it. */
static bool is_passed_over(enum assay_role role, const struct assay_hparams *hparams)
{
    if (assay_roles[role].form == ASSAY_LOOKUP)
        return role != ASSAY_TOKEN_EMBD;
    if (role == ASSAY_INPUTS_PROJECTION)
        return true;
    return hparams->mla.rank && (role == ASSAY_ATTN_Q || role == ASSAY_OUTPUT ||
                                 (assay_roles[role].group & (ASSAY_OF_MLA | ASSAY_OF_MLA_QUERIES)));
}

static int refuse(const struct assay_lora_change *change, const char *why, struct assay_error *err)
{
    return assay_fail(err, "a GGUF adapter cannot hold %s: %s; without --adapter, it is merged",
                      change->stored->name, why);
}

static int check_pair(const struct pair *pair, const struct assay_config *config,
                      struct assay_error *err)
{
    const struct assay_lora_change *change = pair->change;
    const struct assay_transform *transform = &pair->transform;
    const struct assay_tensor base =
        assay_role_tensor(&config->hparams, pair->role, change->to.layer, false);
    if (is_passed_over(pair->role, &config->hparams) || (base.ne[2] > 1 && change->to.expert < 0))
        return refuse(change, "llama.cpp applies none to that matrix", err);
    if (change->to.layer >= config->hparams.n_layers)
        return refuse(change, "llama.cpp loads one for an MTP layer only if it drafts", err);
    if (config->tied && (pair->role == ASSAY_TOKEN_EMBD || pair->role == ASSAY_OUTPUT))
        return refuse(change, "the embedding and the output head are one tensor", err);
    size_t rows = base.ne[1] * (transform->halved ? 2 : 1);
    if (transform->stored_values)
        rows = transform->stored_values(&config->hparams) / base.cols;
    const struct assay_lora_update *update = &change->update;
    if (update->rows == (transform->transposed ? base.cols : rows) &&
        update->cols == (transform->transposed ? rows : base.cols))
        return 0;
    return assay_fail(err, "%s is for a matrix of %zu by %zu, which does not fit the base model",
                      change->stored->name, update->rows, update->cols);
}

static int in_forward_order(const void *left, const void *right)
{
    const struct pair *a = left, *b = right;
    const size_t x[] = {a->change->to.layer, a->role, (size_t)a->change->to.expert};
    const size_t y[] = {b->change->to.layer, b->role, (size_t)b->change->to.expert};
    for (size_t i = 0; i < ASSAY_COUNT(x); i++)
        if (x[i] != y[i])
            return x[i] < y[i] ? -1 : 1;
    return 0;
}

/* PEFT saves a copy of an embedding that has an adapter, as base_layer.weight. */
static int list_pairs(struct adapter *adapter, struct assay_keys *keys, struct assay_error *err)
{
    const struct assay_lora *lora = &adapter->lora;
    size_t copies = 0, most = 0;
    for (size_t i = 0; i < lora->count; i++)
        most += lora->changes[i].to.count;
    adapter->pairs = assay_alloc(most, sizeof *adapter->pairs, err);
    if (!adapter->pairs)
        return -1;
    for (const struct assay_lora_change *change = lora->changes;
         change < lora->changes + lora->count; change++) {
        if (!change->update.rank && !assay_ends_with(change->stored->name, ".base_layer.weight"))
            return refuse(change, "it is a whole tensor", err);
        copies += !change->update.rank;
        for (size_t n = 0; change->update.rank && n < change->to.count; n++) {
            const struct assay_name_rule *rule = &change->to.rules[n];
            struct pair *pair = &adapter->pairs[adapter->count++];
            *pair = (struct pair){.change = change, .role = rule->role};
            if (rule->transform)
                pair->transform = *rule->transform;
            if (check_pair(pair, &adapter->config, err) != 0)
                return -1;
        }
    }
    if (copies)
        assay_add_caveat(keys, "The adapter's copies of %zu matrices of its base are left out.",
                         copies);
    qsort(adapter->pairs, adapter->count, sizeof *adapter->pairs, in_forward_order);
    return adapter->count ? 0 : assay_fail(err, "the adapter has no lora_A and lora_B");
}

static int check_stack(const struct adapter *adapter, size_t first, size_t experts,
                       struct assay_error *err)
{
    const struct pair *a = &adapter->pairs[first];
    for (size_t e = 0; e < experts; e++)
        if (first + e >= adapter->count || a[e].role != a->role ||
            a[e].change->to.layer != a->change->to.layer || a[e].change->to.expert != (long)e ||
            a[e].change->update.rank != a->change->update.rank)
            return refuse(a->change, "every expert of a layer needs one, of the same rank", err);
    return 0;
}

/* llama.cpp looks up the rows of an embedding's lora_a, so that is [vocabulary][rank]. */
static int add_pair(struct assay_source *source, size_t index, struct assay_tensor base,
                    struct assay_error *err)
{
    const struct pair *pair = &((const struct adapter *)source->state)->pairs[index];
    const size_t rank = pair->change->update.rank;
    const size_t of_matrix[2][2] = {{base.cols, rank}, {rank, base.ne[1]}},
                 of_embedding[2][2] = {{rank, base.ne[1]}, {rank, base.cols}};
    for (size_t side = 0; side < 2; side++) {
        const size_t *ne = pair->role == ASSAY_TOKEN_EMBD ? of_embedding[side] : of_matrix[side];
        struct assay_tensor tensor = {.type = base.type,
                                      .dims = assay_max(base.dims, 2),
                                      .ne = {ne[0], ne[1], base.ne[2], 1},
                                      .origin = 2 * index + side};
        snprintf(tensor.name, sizeof tensor.name, "%.56s.lora_%c", base.name, "ab"[side]);
        if (assay_source_add(source, &tensor, err) != 0)
            return -1;
    }
    return 0;
}

static int add_tensors(struct assay_source *source, const struct assay_type *type,
                       struct assay_error *err)
{
    const struct adapter *adapter = source->state;
    for (size_t i = 0; i < adapter->count;) {
        const struct pair *pair = &adapter->pairs[i];
        struct assay_tensor base =
            assay_role_tensor(&adapter->config.hparams, pair->role, pair->change->to.layer, false);
        base.type = type;
        if ((pair->change->to.expert >= 0 && check_stack(adapter, i, base.ne[2], err) != 0) ||
            add_pair(source, i, base, err) != 0)
            return -1;
        i += base.ne[2];
    }
    return 0;
}

/* Entry k of the factor that has the stored matrix's rows, or else its columns, at `index`. */
static float factor_at(const struct assay_lora_update *update, bool of_rows, size_t index, size_t k)
{
    return of_rows ? update->left[index * update->rank + k]
                   : update->right[k * update->cols + index];
}

/* llama.cpp multiplies by alpha / rank, so lora_b takes up any other scale. */
static float value_at(const struct adapter *adapter, const struct pair *pair, bool is_b, size_t row,
                      size_t col)
{
    const struct assay_hparams *hparams = &adapter->config.hparams;
    const struct assay_transform *transform = &pair->transform;
    const struct assay_lora_update *update = &pair->change->update;
    const double gain = is_b ? update->scale / (adapter->lora.alpha / (double)update->rank) : 1;
    float value;
    if (pair->role == ASSAY_TOKEN_EMBD)
        value = factor_at(update, !is_b, row, col);
    else if (is_b)
        value = factor_at(update, !transform->transposed,
                          transform->row ? transform->row(hparams, row) : row, col);
    else
        value = factor_at(update, transform->transposed,
                          transform->col ? transform->col(hparams, col) : col, row);
    return (float)(gain * (double)value);
}

static int read_rows(const struct assay_source *source, const struct assay_tensor *tensor,
                     void *out, size_t first_row, size_t rows, struct assay_error *err)
{
    const struct adapter *adapter = source->state;
    const struct assay_type *type = tensor->type;
    char *next = out;
    for (size_t row = first_row; row < first_row + rows; row++) {
        const struct pair *pair = &adapter->pairs[tensor->origin / 2 + row / tensor->ne[1]];
        for (size_t col = 0; col < tensor->cols; col++, next += type->block_bytes) {
            float value = value_at(adapter, pair, tensor->origin % 2, row % tensor->ne[1], col);
            type->round(next, &value, 1);
            type->decode(&value, next, 1);
            if (!isfinite(value))
                return assay_fail(err, "%s has a value beyond the range of %s", tensor->name,
                                  type->name);
        }
    }
    return 0;
}

static void release(void *state)
{
    struct adapter *adapter = state;
    free(adapter->pairs);
    assay_lora_close(&adapter->lora);
}

static int fill(struct assay_source *source, const char *folder, const struct assay_type *type,
                struct assay_error *err)
{
    struct adapter *adapter = source->state;
    struct assay_keys *keys = &source->keys;
    if (assay_lora_open(&adapter->lora, folder, &adapter->config, err) != 0)
        return -1;
    assay_keys_set_text(keys, "general.architecture", adapter->config.hparams.family->name);
    assay_keys_set_text(keys, "general.type", "adapter");
    assay_keys_set_text(keys, "adapter.type", "lora");
    assay_keys_set_f32(keys, "adapter.lora.alpha", adapter->lora.alpha);
    assay_lora_describe(source, &adapter->lora, folder);
    if (list_pairs(adapter, keys, err) != 0)
        return -1;
    return add_tensors(source, type, err);
}

struct assay_source *assay_convert_lora(const char *name, const char *folder,
                                        const struct assay_config *config,
                                        const struct assay_type *type, struct assay_error *err)
{
    struct assay_source *source = assay_source_create(name, sizeof(struct adapter), err);
    if (!source)
        return NULL;
    ((struct adapter *)source->state)->config = *config;
    source->read = read_rows;
    source->release = release;
    if (fill(source, folder, type, err) == 0)
        return source;
    assay_source_close(source);
    return NULL;
}
