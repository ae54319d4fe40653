#include "engine/tokenizer/agreement.h"

#include <string.h>

#include "engine/tokenizer/special.h"
#include "engine/tokenizer/state.h"
#include "engine/tokenizer/tokenizer.h"

static bool same_string(struct assay_string a, struct assay_string b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static struct assay_string bytes_of(const struct assay_buffer *buffer)
{
    return (struct assay_string){buffer->data, buffer->size};
}

/* Whether `b` has each of the tokenizer's keys that `a` has, with the same value. */
static bool has_keys_of(const struct assay_keys *a, const struct assay_keys *b)
{
    for (const struct assay_key *key = a->items; key < a->items + a->count; key++) {
        if (!assay_starts_with(key->name, "tokenizer.ggml."))
            continue;
        const struct assay_key *other = assay_keys_find(b, key->name);
        if (!other || other->type != key->type || other->is_array != key->is_array ||
            !same_string(bytes_of(&key->bytes), bytes_of(&other->bytes)))
            return false;
    }
    return true;
}

static bool same_splitting(const struct assay_split_scheme *a, const struct assay_split_scheme *b)
{
    for (size_t i = 0; i < ASSAY_MAX_PATTERNS; i++)
        if (a->patterns[i] != b->patterns[i])
            return false;
    return a->whole == b->whole && a->characters == b->characters;
}

static bool is_padding(const struct assay_vocabulary *vocabulary, size_t id)
{
    return id >= vocabulary->size ||
           assay_token_type(vocabulary, (int32_t)id) == ASSAY_TOKEN_UNUSED;
}

static bool same_tokens(const struct assay_vocabulary *a, const struct assay_vocabulary *b)
{
    for (size_t id = 0; id < assay_max(a->size, b->size); id++) {
        if (is_padding(a, id) && is_padding(b, id))
            continue;
        if (id >= a->size || id >= b->size || !same_string(a->tokens[id], b->tokens[id]))
            return false;
    }
    return true;
}

static bool same_merges(const struct assay_vocabulary *a, const struct assay_vocabulary *b)
{
    return a->merge_count == b->merge_count &&
           memcmp(a->merges, b->merges, a->merge_count * sizeof *a->merges) == 0;
}

/* Converters differ in the scores that they give to tokens that no merge makes. */
static bool same_scores(const struct assay_vocabulary *a, const struct assay_vocabulary *b)
{
    for (int32_t id = 0; (size_t)id < assay_min(a->size, b->size); id++)
        if (assay_token_type(a, id) == ASSAY_TOKEN_NORMAL && a->scores[id] != b->scores[id])
            return false;
    return true;
}

/* Whether they cut out the same tokens, and those have the same `traits`. */
static bool same_literals(const struct assay_tokenizer *a, const struct assay_tokenizer *b,
                          unsigned traits)
{
    if (a->literals.count != b->literals.count)
        return false;
    const struct assay_literal *x = (const struct assay_literal *)a->literals.items.data,
                               *y = (const struct assay_literal *)b->literals.items.data;
    for (size_t i = 0; i < a->literals.count; i++)
        if (x[i].id != y[i].id || (a->traits[x[i].id] ^ b->traits[y[i].id]) & traits)
            return false;
    return true;
}

static void name_key(struct assay_buffer *names, const char *name)
{
    assay_buffer_printf(names, "%s%s", names->size ? ", " : "", name);
}

/* Appends the keys whose difference can change the ids of some text. */
static void name_differences(struct assay_buffer *names, const struct assay_tokenizer *a,
                             const struct assay_tokenizer *b)
{
    if (!a->scheme != !b->scheme) {
        name_key(names, "tokenizer.ggml.model");
        return;
    }
    if (a->byte_level != b->byte_level)
        name_key(names, "tokenizer.ggml.model");
    if (a->scheme && !same_splitting(a->scheme, b->scheme))
        name_key(names, "tokenizer.ggml.pre");

    if (!same_tokens(&a->vocabulary, &b->vocabulary))
        name_key(names, "tokenizer.ggml.tokens");
    else if (!same_literals(a, b, 0))
        name_key(names, "tokenizer.ggml.token_type");
    else if (!same_literals(a, b, ASSAY_STRIPS_LEFT | ASSAY_STRIPS_RIGHT))
        name_key(names, "general.name or tokenizer.ggml.pre, by which tokens take white space");
    if (a->scheme && !same_merges(&a->vocabulary, &b->vocabulary))
        name_key(names, "tokenizer.ggml.merges");
    if (!a->scheme && !same_scores(&a->vocabulary, &b->vocabulary))
        name_key(names, "tokenizer.ggml.scores");

    if (a->space_prefix != b->space_prefix)
        name_key(names, "tokenizer.ggml.add_space_prefix");
    if (a->first_prefix != b->first_prefix)
        name_key(names, "tokenizer.ggml.metaspace.prepend_scheme");
    if (a->bos != b->bos)
        name_key(names, a->bos < 0 || b->bos < 0 ? "tokenizer.ggml.add_bos_token"
                                                 : "tokenizer.ggml.bos_token_id");
    if (a->eos != b->eos)
        name_key(names, a->eos < 0 || b->eos < 0 ? "tokenizer.ggml.add_eos_token"
                                                 : "tokenizer.ggml.eos_token_id");
}

static int compare_ids(const struct assay_tokenizer *a, const struct assay_tokenizer *b,
                       struct assay_string text, const char *names, struct assay_error *err)
{
    struct assay_buffer x = {0}, y = {0};
    int status = -1;
    if (assay_tokenize(&x, a, text, err) != 0 || assay_tokenize(&y, b, text, err) != 0)
        goto done;
    /* A BOS also replaces the first token of each chunk, so equal ids are not enough. */
    if (a->bos == b->bos && same_string(bytes_of(&x), bytes_of(&y)))
        status = 0;
    else
        status = assay_fail(err, "it tokenizes the text otherwise than the base; they differ in %s",
                            names);
done:
    assay_buffer_free(&y);
    assay_buffer_free(&x);
    return status;
}

int assay_tokenizers_agree(const struct assay_keys *base, const struct assay_keys *candidate,
                           struct assay_string text, bool parse_special, struct assay_error *err)
{
    if (has_keys_of(base, candidate) && has_keys_of(candidate, base) &&
        assay_stripping_of(base) == assay_stripping_of(candidate))
        return 0;

    struct assay_tokenizer *a = assay_tokenizer_open(base, parse_special, err);
    if (!a)
        return assay_fail_in(err, "its tokenizer is not the base's, which cannot be read");
    struct assay_tokenizer *b = assay_tokenizer_open(candidate, parse_special, err);
    struct assay_buffer names = {0};
    int status = -1;
    if (!b)
        goto done;
    name_differences(&names, a, b);
    if (assay_buffer_check(&names, err) != 0)
        goto done;
    if (names.size == 0)
        status = 0;
    else if (text.data)
        status = compare_ids(a, b, text, names.data, err);
    else
        status = assay_fail(
            err, "it may tokenize a text otherwise than the base; they differ in %s", names.data);
done:
    assay_buffer_free(&names);
    assay_tokenizer_close(b);
    assay_tokenizer_close(a);
    return status;
}
