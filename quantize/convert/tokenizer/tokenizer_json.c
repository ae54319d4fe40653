#include "quantize/convert/tokenizer/tokenizer_json.h"

#include <string.h>

#include "base/file.h"
#include "engine/tokenizer/splitter.h"

static const char *type_of(const json_t *step)
{
    return assay_json_text(step, "type", "");
}

/* Step `index` of a normalizer, pre-tokenizer or post-processor, which may be a Sequence. */
static const json_t *step_of(const json_t *json, const char *stage, const char *list, size_t index)
{
    const json_t *whole = assay_json_member(json, stage);
    if (strcasecmp(type_of(whole), "Sequence") == 0)
        return json_array_get(json_object_get(whole, list), index);
    return index == 0 ? whole : NULL;
}

static json_t *parse_merges(const struct assay_buffer *text)
{
    json_t *merges = json_array();
    for (const char *line = text->data;
         *line && json_array_size(merges) <= ASSAY_MAX_JSON_VALUES;) {
        size_t size = strcspn(line, "\n");
        if (size && !(line == text->data && assay_starts_with(line, "#version")))
            json_array_append_new(merges, assay_json_string((struct assay_string){line, size}));
        line += size + (line[size] == '\n');
    }
    return merges;
}

int assay_tokenizer_json_load(json_t **out, const char *folder, const char *class_name,
                              struct assay_error *err)
{
    json_t *vocabulary = NULL;
    if (assay_json_load(out, folder, "tokenizer.json", false, err) != 0 ||
        (!*out && assay_json_load(&vocabulary, folder, "vocab.json", false, err) != 0))
        return -1;
    if (!vocabulary)
        return 0;
    char path[PATH_MAX];
    struct assay_buffer text = {0};
    int status = assay_path(path, err, "%s/merges.txt", folder) != 0
                     ? -1
                     : assay_read_edited_file(&text, path, ASSAY_MAX_PARSED_BYTES, err);
    if (status == 0) {
        *out = json_pack("{s{ss sO so} ss}", "model", "type", "BPE", "vocab", vocabulary, "merges",
                         parse_merges(&text), "implied_scheme",
                         assay_starts_with(class_name, "Qwen2") ? "qwen2" : "gpt-2");
        status = *out ? 0 : assay_fail_machine(err, "out of memory");
    }
    assay_buffer_free(&text);
    json_decref(vocabulary);
    return status;
}

bool assay_tokenizer_json_is_sentencepiece(const json_t *json)
{
    return assay_json_flag(json_object_get(json, "model"), "byte_fallback", false);
}

/* The pattern that one step splits by: NULL if it does not split, "" if GGUF has no such step. */
static const char *pattern_of(const json_t *step)
{
    if (strcasecmp(type_of(step), "ByteLevel") == 0 &&
        !assay_json_flag(step, "add_prefix_space", false))
        return assay_json_flag(step, "use_regex", true) ? assay_gpt2_pattern : NULL;
    if (strcasecmp(type_of(step), "Digits") == 0 &&
        assay_json_flag(step, "individual_digits", false))
        return "\\p{N}";
    if (strcasecmp(type_of(step), "Split") == 0)
        return assay_json_text(json_object_get(step, "pattern"), "Regex", "");
    return "";
}

/* A line's end may be spelt as itself or as its escape. */
static bool same_pattern(const char *found, const char *ours)
{
    for (; *found; found++, ours++) {
        const char *escape = *found == '\n' ? "\\n" : *found == '\r' ? "\\r" : NULL;
        if (escape ? !assay_starts_with(ours++, escape) : *found != *ours)
            return false;
    }
    return !*ours;
}

static bool has_pattern(const struct assay_split_scheme *scheme, size_t index, const char *pattern)
{
    return index < ASSAY_MAX_PATTERNS && scheme->patterns[index] &&
           (scheme->starts[index] ? assay_starts_with(pattern, scheme->starts[index])
                                  : same_pattern(pattern, scheme->patterns[index]));
}

static bool follows(const json_t *json, const struct assay_split_scheme *scheme)
{
    size_t used = 0;
    const json_t *step;
    for (size_t i = 0; (step = step_of(json, "pre_tokenizer", "pretokenizers", i)); i++) {
        const char *pattern = pattern_of(step);
        if (pattern && !has_pattern(scheme, used++, pattern))
            return false;
    }
    bool whole = assay_json_flag(json_object_get(json, "model"), "ignore_merges", false);
    return (used == ASSAY_MAX_PATTERNS || !scheme->patterns[used]) &&
           (whole == (scheme->whole == ASSAY_WHOLE_ALL) || strcmp(scheme->names[0], "gpt-4o") == 0);
}

static const char *scheme_name(const json_t *json)
{
    for (const struct assay_split_scheme *scheme = assay_split_schemes; scheme->names; scheme++)
        if (follows(json, scheme))
            return scheme->names[0];
    return assay_json_text(json, "implied_scheme", NULL);
}

static int check_model(const json_t *json, struct assay_error *err)
{
    const json_t *model = json_object_get(json, "model");
    const char *type = assay_json_text(model, "type", "BPE");
    if (strcmp(type, "BPE") != 0 || !json_is_object(json_object_get(model, "vocab")) ||
        !json_is_array(json_object_get(model, "merges")))
        return assay_fail(
            err,
            "tokenizer.json: only BPE with a vocabulary and merges is supported, and this is %s",
            strcmp(type, "BPE") ? type : "incomplete");
    return 0;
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

static int write_merges(struct assay_keys *keys, const json_t *merges, struct assay_error *err)
{
    struct assay_key key = {.name = "tokenizer.ggml.merges",
                            .type = ASSAY_VALUE_STRING,
                            .is_array = true,
                            .count = json_array_size(merges)};
    struct assay_buffer rule = {0};
    int status = key.count > ASSAY_MAX_JSON_VALUES
                     ? assay_fail(err, "the tokenizer has more merges than the limit of %d",
                                  ASSAY_MAX_JSON_VALUES)
                     : 0;
    for (size_t rank = 0; rank < key.count && status == 0; rank++) {
        struct assay_string halves[2];
        if (!split_merge(halves, json_array_get(merges, rank))) {
            status = assay_fail(err, "the tokenizer's merge number %zu is not a pair", rank);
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

static void set_tokens(struct assay_token_list *list, const json_t *model, bool with_bytes)
{
    const char *text, *unknown = assay_json_text(model, "unk_token", "");
    json_t *id;
    json_object_foreach (json_object_get(model, "vocab"), text, id) {
        bool byte =
            with_bytes && strlen(text) == 6 && assay_starts_with(text, "<0x") && text[5] == '>';
        enum assay_token_type type = byte ? ASSAY_TOKEN_BYTE
                                     : with_bytes && strcmp(text, unknown) == 0
                                         ? ASSAY_TOKEN_UNKNOWN
                                         : ASSAY_TOKEN_NORMAL;
        /* A token that no merge makes comes last. */
        assay_token_list_set(list, json_is_number(id) ? json_number_value(id) : -1,
                             assay_string_of(text), type, type == ASSAY_TOKEN_NORMAL ? -1e9f : 0);
    }
}

int assay_tokenizer_json_byte_level(struct assay_token_list *list, struct assay_keys *keys,
                                    const json_t *json, struct assay_error *err)
{
    if (check_model(json, err) != 0)
        return -1;
    const char *name = scheme_name(json);
    if (!name)
        return assay_fail(err, "tokenizer.json: its pre_tokenizer is not supported; a GGUF file "
                               "would split text wrongly");
    assay_keys_set_text(keys, "tokenizer.ggml.pre", name);
    const json_t *model = json_object_get(json, "model");
    set_tokens(list, model, false);
    return write_merges(keys, json_object_get(model, "merges"), err);
}

int assay_tokenizer_json_gemma4(struct assay_token_list *list, struct assay_keys *keys,
                                const json_t *json, struct assay_error *err)
{
    if (check_model(json, err) != 0)
        return -1;
    const json_t *model = json_object_get(json, "model");
    set_tokens(list, model, true);
    return write_merges(keys, json_object_get(model, "merges"), err);
}

static bool prepends_space(const json_t *json)
{
    const json_t *step;
    for (size_t i = 0; (step = step_of(json, "normalizer", "normalizers", i)); i++)
        if (strcasecmp(type_of(step), "Prepend") == 0)
            return true;
    for (size_t i = 0; (step = step_of(json, "pre_tokenizer", "pretokenizers", i)); i++)
        if (strcasecmp(type_of(step), "Metaspace") == 0)
            return strcmp(assay_json_text(step, "prepend_scheme", ""), "never") != 0 &&
                   assay_json_flag(step, "add_prefix_space", true);
    return false;
}

int assay_tokenizer_json_sentencepiece(struct assay_token_list *list, bool *space_prefix,
                                       const json_t *json, struct assay_error *err)
{
    if (check_model(json, err) != 0)
        return -1;
    const json_t *model = json_object_get(json, "model"),
                 *merges = json_object_get(model, "merges");
    *space_prefix = prepends_space(json);
    set_tokens(list, model, true);
    struct assay_buffer joined = {0};
    for (size_t rank = json_array_size(merges); rank-- > 0;) {
        struct assay_string halves[2];
        if (!split_merge(halves, json_array_get(merges, rank)))
            continue;
        joined.size = 0;
        assay_buffer_append(&joined, halves[0].data, halves[0].size);
        assay_buffer_append(&joined, halves[1].data, halves[1].size);
        double id =
            joined.failed ? -1 : assay_json_real(json_object_get(model, "vocab"), joined.data);
        if (id >= 0 && id < (double)list->size)
            list->scores[(size_t)id] = -(float)rank;
    }
    int status = assay_buffer_check(&joined, err);
    assay_buffer_free(&joined);
    return status;
}

const char *assay_tokenizer_json_first_token(const json_t *json)
{
    const json_t *step;
    for (size_t i = 0; (step = step_of(json, "post_processor", "processors", i)); i++)
        if (strcasecmp(type_of(step), "TemplateProcessing") == 0) {
            const json_t *first = json_array_get(json_object_get(step, "single"), 0);
            return assay_json_text(json_object_get(first, "SpecialToken"), "id", NULL);
        }
    return NULL;
}
