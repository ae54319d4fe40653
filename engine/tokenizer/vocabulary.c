#include "engine/tokenizer/vocabulary.h"

#include <stdio.h>
#include <string.h>

const struct assay_key *assay_tokenizer_array(const struct assay_keys *keys, const char *name,
                                              enum assay_value_type type)
{
    char full[64];
    snprintf(full, sizeof full, "tokenizer.ggml.%s", name);
    const struct assay_key *key = assay_keys_find(keys, full);
    return key && key->is_array && key->type == type && key->count <= INT32_MAX ? key : NULL;
}

static int read_tokens(struct assay_vocabulary *vocabulary, const struct assay_keys *keys,
                       struct assay_error *err)
{
    const struct assay_key *key = assay_tokenizer_array(keys, "tokens", ASSAY_VALUE_STRING);
    if (!key || key->count == 0)
        return assay_fail(err, "the tokenizer has no list of tokens (tokenizer.ggml.tokens)");
    vocabulary->size = key->count;
    vocabulary->tokens = assay_alloc(key->count, sizeof *vocabulary->tokens, err);
    if (!vocabulary->tokens || assay_map_init(&vocabulary->ids, key->count, err) != 0)
        return -1;
    for (size_t id = 0, cursor = 0; id < key->count; id++) {
        vocabulary->tokens[id] = assay_key_next_string(key, &cursor);
        assay_map_add(&vocabulary->ids, vocabulary->tokens[id], (int32_t)id);
    }
    return 0;
}

/* False for a rule that can never apply, because one of its three strings is not a token. */
static bool parse_merge(struct assay_merge *merge, const struct assay_map *ids,
                        struct assay_string rule, struct assay_buffer *joined)
{
    const char *space = rule.size > 1 ? memchr(rule.data + 1, ' ', rule.size - 1) : NULL;
    if (!space)
        return false;
    struct assay_string left = {rule.data, (size_t)(space - rule.data)};
    struct assay_string right = {space + 1, rule.size - left.size - 1};
    joined->size = 0;
    assay_buffer_append(joined, left.data, left.size);
    assay_buffer_append(joined, right.data, right.size);
    if (joined->failed)
        return false;
    *merge = (struct assay_merge){
        {assay_map_find(ids, left), assay_map_find(ids, right)},
        assay_map_find(ids, (struct assay_string){joined->data, joined->size})};
    return merge->pair[0] >= 0 && merge->pair[1] >= 0 && merge->result >= 0;
}

static int read_merges(struct assay_vocabulary *vocabulary, const struct assay_keys *keys,
                       struct assay_error *err)
{
    const struct assay_key *key = assay_tokenizer_array(keys, "merges", ASSAY_VALUE_STRING);
    if (!key)
        return assay_fail(err, "the tokenizer has no list of merges (tokenizer.ggml.merges)");
    vocabulary->merges = assay_alloc(key->count, sizeof *vocabulary->merges, err);
    if (!vocabulary->merges || assay_map_init(&vocabulary->ranks, key->count, err) != 0)
        return -1;
    struct assay_buffer joined = {0};
    for (size_t i = 0, cursor = 0; i < key->count; i++) {
        const int32_t rank = (int32_t)vocabulary->merge_count;
        struct assay_merge *merge = &vocabulary->merges[rank];
        const struct assay_string pair = {(const char *)merge->pair, sizeof merge->pair};
        if (parse_merge(merge, &vocabulary->ids, assay_key_next_string(key, &cursor), &joined) &&
            assay_map_add(&vocabulary->ranks, pair, rank) == rank)
            vocabulary->merge_count++;
    }
    int status = assay_buffer_check(&joined, err);
    assay_buffer_free(&joined);
    return status;
}

static int read_types(struct assay_vocabulary *vocabulary, const struct assay_keys *keys,
                      struct assay_error *err)
{
    if (!assay_keys_find(keys, "tokenizer.ggml.token_type"))
        return 0;
    const struct assay_key *key = assay_tokenizer_array(keys, "token_type", ASSAY_VALUE_I32);
    if (!key || key->count < vocabulary->size)
        return assay_fail(err, "tokenizer.ggml.token_type needs one type for each token");
    vocabulary->types = (const int32_t *)key->bytes.data;
    return 0;
}

static int read_scores(struct assay_vocabulary *vocabulary, const struct assay_keys *keys,
                       struct assay_error *err)
{
    const struct assay_key *key = assay_tokenizer_array(keys, "scores", ASSAY_VALUE_F32);
    if (!key)
        key = assay_tokenizer_array(keys, "scores", ASSAY_VALUE_I32);
    if (!key || key->count < vocabulary->size)
        return assay_fail(err, "tokenizer.ggml.scores needs one score for each token");
    vocabulary->scores = assay_alloc(vocabulary->size, sizeof *vocabulary->scores, err);
    if (!vocabulary->scores)
        return -1;
    for (size_t id = 0; id < vocabulary->size; id++)
        vocabulary->scores[id] = (float)assay_key_number(key, id);
    return 0;
}

int assay_vocabulary_read(struct assay_vocabulary *vocabulary, const struct assay_keys *keys,
                          bool with_merges, struct assay_error *err)
{
    if (read_tokens(vocabulary, keys, err) != 0 || read_types(vocabulary, keys, err) != 0)
        return -1;
    if (with_merges)
        return read_merges(vocabulary, keys, err);
    return read_scores(vocabulary, keys, err);
}

int32_t assay_token_type(const struct assay_vocabulary *vocabulary, int32_t id)
{
    return vocabulary->types ? vocabulary->types[id] : ASSAY_TOKEN_NORMAL;
}

void assay_vocabulary_free(struct assay_vocabulary *vocabulary)
{
    free(vocabulary->scores);
    assay_map_free(&vocabulary->ranks);
    free(vocabulary->merges);
    assay_map_free(&vocabulary->ids);
    free(vocabulary->tokens);
}

int assay_same_vocabulary(const struct assay_keys *a, const struct assay_keys *b,
                          struct assay_error *err)
{
    const struct assay_key *x = assay_tokenizer_array(a, "tokens", ASSAY_VALUE_STRING);
    const struct assay_key *y = assay_tokenizer_array(b, "tokens", ASSAY_VALUE_STRING);
    if (!x || !y)
        return assay_fail(err, "the tokenizer has no list of tokens");
    if (x->count != y->count)
        return assay_fail(err, "its vocabulary has %zu tokens, but the base's has %zu", y->count,
                          x->count);
    for (size_t id = 0, at_x = 0, at_y = 0; id < x->count; id++) {
        struct assay_string p = assay_key_next_string(x, &at_x),
                            q = assay_key_next_string(y, &at_y);
        if (p.size != q.size || memcmp(p.data, q.data, p.size) != 0)
            return assay_fail(
                err, "its vocabulary differs from the base's: token %zu is '%.*s', not '%.*s'", id,
                (int)assay_min(q.size, 80), q.data, (int)assay_min(p.size, 80), p.data);
    }
    return 0;
}
