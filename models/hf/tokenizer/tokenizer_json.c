#include "models/hf/tokenizer/tokenizer_json.h"

#include <math.h>
#include <string.h>

#include "base/limits.h"

const char *assay_token_content(const json_t *token)
{
    const char *text =
        json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
    return text && *text ? text : NULL;
}

bool assay_is_token_id(const json_t *value)
{
    const double id = json_number_value(value);
    return json_is_number(value) && id >= 0 && id == floor(id);
}

int assay_tokenizer_json_check(const json_t *model, struct assay_error *err)
{
    static const char *const flags[] = {"ignore_merges", "byte_fallback", NULL};
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix", NULL};
    const char *type = assay_json_text(model, "type", "BPE");
    if (strcasecmp(type, "BPE") != 0)
        return assay_fail(err, "only BPE is supported, and this is %s", type);
    if (!json_is_object(json_object_get(model, "vocab")) ||
        !json_is_array(json_object_get(model, "merges")))
        return assay_fail(err, "its model needs a vocab and merges");
    const json_t *dropout = assay_json_member(model, "dropout");
    if (dropout && assay_json_real(model, "dropout") != 0)
        return assay_fail(err, "dropout is not supported: GGUF cannot hold it");
    for (const char *const *name = affixes; *name; name++)
        if (assay_json_member(model, *name) && *assay_json_text(model, *name, "?"))
            return assay_fail(err, "%s is not supported: GGUF cannot hold it", *name);
    return assay_json_check_flags(model, flags, err);
}

int assay_tokenizer_json_tokens(struct assay_token_list *list, const json_t *model, bool byte_level,
                                struct assay_error *err)
{
    const char *text, *unknown = assay_json_text(model, "unk_token", "");
    const json_t *value;
    json_object_foreach (json_object_get(model, "vocab"), text, value) {
        const double id = json_number_value(value);
        if (!assay_is_token_id(value))
            return assay_fail(err, "the id of the token '%.80s' is not a whole number", text);
        if (id < (double)list->size && list->texts[(size_t)id].data)
            return assay_fail(err, "two tokens have the id %.0f", id);
        enum assay_token_type type = ASSAY_TOKEN_NORMAL;
        if (!byte_level && strlen(text) == 6 && assay_starts_with(text, "<0x") && text[5] == '>')
            type = ASSAY_TOKEN_BYTE;
        else if (!byte_level && strcmp(text, unknown) == 0)
            type = ASSAY_TOKEN_UNKNOWN;
        assay_token_list_set(list, id, assay_string_of(text), type, -1000);
    }
    return 0;
}

bool assay_tokenizer_json_matches(const struct assay_token_list *list, const json_t *model)
{
    const char *text;
    const json_t *value;
    json_object_foreach (json_object_get(model, "vocab"), text, value) {
        if (!assay_is_token_id(value) || json_number_value(value) >= (double)list->size)
            return false;
        const size_t id = (size_t)json_number_value(value);
        if (!list->texts[id].data ||
            (list->types[id] == ASSAY_TOKEN_NORMAL && !assay_string_is(list->texts[id], text)))
            return false;
    }
    return true;
}

/* Merges are spelt "left right" or ["left", "right"]. */
static bool split_merge(struct assay_string halves[2], const json_t *merge)
{
    if (json_is_array(merge)) {
        halves[0] = assay_json_bytes(json_array_get(merge, 0));
        halves[1] = assay_json_bytes(json_array_get(merge, 1));
        return json_array_size(merge) == 2 && halves[0].size && halves[1].size;
    }
    struct assay_string rule = assay_json_bytes(merge);
    const char *space = rule.size > 1 ? memchr(rule.data + 1, ' ', rule.size - 1) : NULL;
    if (!space)
        return false;
    halves[0] = (struct assay_string){rule.data, (size_t)(space - rule.data)};
    halves[1] = (struct assay_string){space + 1, rule.size - halves[0].size - 1};
    return true;
}

int assay_tokenizer_json_merges(struct assay_keys *keys, const json_t *model,
                                struct assay_error *err)
{
    const json_t *merges = json_object_get(model, "merges");
    struct assay_key key = {.name = "tokenizer.ggml.merges",
                            .type = ASSAY_VALUE_STRING,
                            .is_array = true,
                            .count = json_array_size(merges)};
    if (key.count > ASSAY_MAX_JSON_VALUES)
        return assay_fail(err, "it has more merges than the limit of %d", ASSAY_MAX_JSON_VALUES);
    struct assay_buffer rule = {0};
    int status = 0;
    for (size_t rank = 0; rank < key.count; rank++) {
        struct assay_string halves[2];
        if (!split_merge(halves, json_array_get(merges, rank))) {
            status = assay_fail(err, "merge number %zu is not a pair", rank);
            break;
        }
        rule.size = 0;
        assay_append_replacing(&rule, halves[0], " ", "\xc4\xa0");
        assay_buffer_puts(&rule, " ");
        assay_append_replacing(&rule, halves[1], " ", "\xc4\xa0");
        assay_append_gguf_string(&key.bytes, (struct assay_string){rule.data, rule.size});
    }
    assay_keys_set(keys, &key);
    keys->failed |= rule.failed || key.bytes.failed;
    assay_buffer_free(&rule);
    assay_buffer_free(&key.bytes);
    return status;
}

int assay_tokenizer_json_scores(struct assay_token_list *list, const json_t *model,
                                struct assay_error *err)
{
    for (size_t id = 0; id < list->size; id++) /* a token that no merge makes comes last */
        list->scores[id] = list->types[id] == ASSAY_TOKEN_NORMAL ? -1e9f : 0;
    const json_t *merges = json_object_get(model, "merges");
    struct assay_buffer joined = {0};
    int status = 0;
    for (size_t rank = json_array_size(merges); rank-- > 0;) {
        struct assay_string halves[2];
        if (!split_merge(halves, json_array_get(merges, rank))) {
            status = assay_fail(err, "merge number %zu is not a pair", rank);
            break;
        }
        joined.size = 0;
        assay_buffer_append(&joined, halves[0].data, halves[0].size);
        assay_buffer_append(&joined, halves[1].data, halves[1].size);
        status = assay_buffer_check(&joined, err);
        if (status != 0)
            break;
        const double id = assay_json_real(json_object_get(model, "vocab"), joined.data);
        if (id >= 0 && id < (double)list->size)
            list->scores[(size_t)id] = -(float)rank;
    }
    assay_buffer_free(&joined);
    return status;
}
