#include "quantize/convert/tokenizer/tokenizer.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/progress.h"
#include "quantize/convert/tokenizer/sentencepiece.h"
#include "quantize/convert/tokenizer/tokenizer_json.h"

/* Any may be NULL. */
struct files {
    json_t *tokenizer, *settings, *special, *added, *config, *generation, *template;
};

static bool looks_special(const char *text)
{
    static const char *const spellings[] = {"<pad>", "<mask>", "<2mass>", "[@BOS@]", NULL};
    static const char *const brackets[][2] = {
        {"<|", "|>"}, {"<\xef\xbd\x9c", "\xef\xbd\x9c>"}, {"<unused", ">"}};
    for (size_t i = 0; i < ASSAY_COUNT(brackets); i++)
        if (assay_starts_with(text, brackets[i][0]) && assay_ends_with(text, brackets[i][1]))
            return true;
    return assay_listed(text, spellings);
}

static void add_token(struct assay_token_list *list, double id, const char *text, bool special)
{
    /* Gemma 4's marks of thoughts and tools, which a server must see in the text. */
    static const char *const shown[] = {
        "<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
        "<|tool_response>", "<tool_response|>", "<|\"|>",       NULL};
    if (!*text ||
        (id >= 0 && id < (double)list->size && list->types[(size_t)id] == ASSAY_TOKEN_UNKNOWN))
        return;
    if ((special || looks_special(text)) && !assay_listed(text, shown)) {
        assay_token_list_set(list, id, assay_string_of(text), ASSAY_TOKEN_CONTROL, -1000);
        return;
    }
    struct assay_buffer plain = {0};
    assay_append_replacing(&plain, assay_string_of(text), "\xe2\x96\x81", " ");
    list->failed |= plain.failed;
    if (!plain.failed)
        assay_token_list_set(list, id, assay_string_of(plain.data), ASSAY_TOKEN_USER_DEFINED,
                             -1000);
    assay_buffer_free(&plain);
}

/* Three files may list them, and the newest kind has the last word. */
static void add_tokens(struct assay_token_list *list, const struct files *files)
{
    const char *key;
    json_t *entry;
    size_t index;
    json_object_foreach (files->added, key, entry)
        add_token(list, assay_json_real(files->added, key), key, false);
    json_object_foreach (json_object_get(files->settings, "added_tokens_decoder"), key, entry)
        add_token(list, strtod(key, NULL), assay_json_text(entry, "content", ""),
                  assay_json_flag(entry, "special", false));
    json_array_foreach (json_object_get(files->tokenizer, "added_tokens"), index, entry)
        add_token(list, assay_json_real(entry, "id"), assay_json_text(entry, "content", ""),
                  assay_json_flag(entry, "special", false));
}

static int read_tokens(struct assay_token_list *list, struct assay_keys *keys,
                       const struct files *files, const char *folder, struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/tokenizer.model", folder) != 0)
        return -1;
    if (!files->tokenizer && !assay_exists(path))
        return assay_fail(
            err, "%s has no tokenizer: none of tokenizer.json, tokenizer.model and vocab.json",
            folder);
    bool sentencepiece =
        !files->tokenizer || assay_tokenizer_json_is_sentencepiece(files->tokenizer);
    const bool ranked =
        sentencepiece && files->tokenizer &&
        strncasecmp(assay_json_text(files->config, "model_type", ""), "gemma4", 6) == 0;
    bool space_prefix = !ranked;
    assay_keys_set_text(keys, "tokenizer.ggml.model",
                        ranked          ? "gemma4"
                        : sentencepiece ? "llama"
                                        : "gpt2");
    assay_keys_set_text(keys, "tokenizer.ggml.pre", "default");
    int status = !sentencepiece ? assay_tokenizer_json_byte_level(list, keys, files->tokenizer, err)
                 : ranked       ? assay_tokenizer_json_gemma4(list, keys, files->tokenizer, err)
                 : assay_exists(path) ? assay_sentencepiece_read(list, &space_prefix, path, err)
                                      : assay_tokenizer_json_sentencepiece(list, &space_prefix,
                                                                           files->tokenizer, err);
    if (status != 0)
        return -1;
    if (list->beyond)
        return assay_fail(err, "the tokenizer has more tokens than the %zu that the model embeds",
                          list->size);
    if (sentencepiece)
        assay_keys_set_bool(keys, "tokenizer.ggml.add_space_prefix",
                            assay_json_flag(files->settings, "add_prefix_space", space_prefix));
    add_tokens(list, files);
    if (list->beyond)
        assay_note("added tokens past the model's %zu embeddings are left out", list->size);
    return assay_token_list_write(list, keys, sentencepiece, err);
}

/* `kind` is "bos", "eos" and so on. Returns -1 if the checkpoint has no such token. */
static long special_id(const struct assay_token_list *list, const struct files *files,
                       const char *kind)
{
    char name[32];
    snprintf(name, sizeof name, "%s_token", kind);
    const json_t *token = assay_json_member(files->settings, name);
    token = token ? token : assay_json_member(files->special, name);
    const char *text =
        json_is_string(token) ? json_string_value(token) : assay_json_text(token, "content", NULL);
    long id = text ? assay_token_list_find(list, text) : -1;
    snprintf(name, sizeof name, "%s_token_id", kind);
    const json_t *stated = assay_json_member(files->config, name);
    stated = stated ? stated : json_object_get(json_object_get(files->config, "text_config"), name);
    stated = json_is_array(stated) ? json_array_get(stated, 0) : stated;
    double number = json_is_number(stated) ? json_number_value(stated) : -1;
    return id < 0 && number >= 0 && number < (double)list->size ? (long)number : id;
}

/* Generation may stop at several tokens. GGUF has room for two beside EOS. */
static void write_other_ends(struct assay_keys *keys, const struct files *files, size_t size,
                             long eos)
{
    static const char *const slots[] = {"tokenizer.ggml.eot_token_id",
                                        "tokenizer.ggml.eom_token_id"};
    const json_t *ends = assay_json_member(files->generation, "eos_token_id");
    ends = ends ? ends : json_object_get(files->config, "eos_token_id");
    size_t used = 0;
    for (size_t i = json_is_array(ends) ? json_array_size(ends) : 1; i-- > 0;) {
        const json_t *end = json_is_array(ends) ? json_array_get(ends, i) : ends;
        double id = json_is_number(end) ? json_number_value(end) : -1;
        if (id < 0 || id >= (double)size || id == (double)eos)
            continue;
        if (used < ASSAY_COUNT(slots))
            assay_keys_set_u32(keys, slots[used++], (size_t)id);
        else
            assay_note("GGUF holds three end tokens, so token %.0f is not marked as one", id);
    }
}

static void write_special_ids(struct assay_keys *keys, const struct assay_token_list *list,
                              const struct files *files)
{
    static const char *const kinds[][2] = {{"bos", "bos"},       {"eos", "eos"},
                                           {"unk", "unknown"},   {"pad", "padding"},
                                           {"sep", "seperator"}, {"mask", "mask"}};
    for (size_t i = 0; i < ASSAY_COUNT(kinds); i++) {
        char name[64];
        long id = special_id(list, files, kinds[i][0]);
        snprintf(name, sizeof name, "tokenizer.ggml.%s_token_id", kinds[i][1]);
        if (id >= 0)
            assay_keys_set_u32(keys, name, (size_t)id);
    }
    write_other_ends(keys, files, list->size, special_id(list, files, "eos"));

    const char *first = assay_tokenizer_json_first_token(files->tokenizer);
    bool implied = files->tokenizer ? first && assay_token_list_find(list, first) ==
                                                   special_id(list, files, "bos")
                                    : true;
    assay_keys_set_bool(keys, "tokenizer.ggml.add_bos_token",
                        assay_json_flag(files->settings, "add_bos_token", implied));
    if (assay_json_member(files->settings, "add_eos_token"))
        assay_keys_set_bool(keys, "tokenizer.ggml.add_eos_token",
                            assay_json_flag(files->settings, "add_eos_token", false));
}

static void write_named_templates(struct assay_keys *keys, const json_t *templates)
{
    static const char prefix[] = "tokenizer.chat_template.";
    struct assay_key names = {
        .name = "tokenizer.chat_templates", .type = ASSAY_VALUE_STRING, .is_array = true};
    const json_t *entry;
    size_t index;
    json_array_foreach (templates, index, entry) {
        char key[128], *name = key + strlen(prefix);
        snprintf(key, sizeof key, "%s%s", prefix, assay_json_text(entry, "name", "default"));
        for (char *c = name; *c; c++)
            *c = (char)(isalnum((unsigned char)*c) ? *c : '_');
        bool plain = strcmp(name, "default") == 0;
        assay_keys_set_text(keys, plain ? "tokenizer.chat_template" : key,
                            assay_json_text(entry, "template", ""));
        if (!plain)
            assay_append_gguf_string(&names.bytes, assay_string_of(name));
        names.count += !plain;
    }
    if (names.count)
        assay_keys_set(keys, &names);
    keys->failed |= names.bytes.failed;
    assay_buffer_free(&names.bytes);
}

/* As in Transformers, a template in a file of its own wins over the one in the settings. */
static int write_templates(struct assay_keys *keys, const struct files *files, const char *folder,
                           struct assay_error *err)
{
    const json_t *template = assay_json_member(files->settings, "chat_template");
    template = template ? template : json_object_get(files->template, "chat_template");
    if (json_is_string(template))
        assay_keys_set_text(keys, "tokenizer.chat_template", json_string_value(template));
    write_named_templates(keys, template);

    char path[PATH_MAX];
    if (assay_path(path, err, "%s/chat_template.jinja", folder) != 0)
        return -1;
    if (!assay_exists(path))
        return 0;
    struct assay_buffer text = {0};
    int status = assay_read_edited_file(&text, path, ASSAY_MAX_TYPED_BYTES, err);
    if (status == 0)
        assay_keys_set_text(keys, "tokenizer.chat_template", text.data);
    assay_buffer_free(&text);
    return status;
}

/* A guess at one of these would change the tokens of every prompt. */
static const char *const prompt_flags[] = {"add_bos_token", "add_eos_token", "add_prefix_space",
                                           NULL};

int assay_convert_tokenizer(struct assay_keys *keys, const char *folder, size_t size,
                            struct assay_error *err)
{
    struct files files = {0};
    const struct {
        json_t **json;
        const char *name;
        int (*load)(json_t **, const char *, const char *, bool, struct assay_error *);
    } wanted[] = {
        {&files.settings, "tokenizer_config.json", assay_json_load},
        {&files.special, "special_tokens_map.json", assay_json_load},
        {&files.added, "added_tokens.json", assay_json_load},
        {&files.config, "config.json", assay_json_load_config},
        {&files.generation, "generation_config.json", assay_json_load_config},
        {&files.template, "chat_template.json", assay_json_load},
    };
    struct assay_token_list list = {0};
    int status = assay_token_list_init(&list, size, err);
    for (size_t i = 0; i < ASSAY_COUNT(wanted) && status == 0; i++)
        status = wanted[i].load(wanted[i].json, folder, wanted[i].name, false, err);
    if (status == 0 && assay_json_check_flags(files.settings, prompt_flags, err) != 0)
        status = assay_fail_in(err, "tokenizer_config.json");
    if (status == 0)
        status = assay_tokenizer_json_load(
            &files.tokenizer, folder, assay_json_text(files.settings, "tokenizer_class", ""), err);
    if (status == 0)
        status = read_tokens(&list, keys, &files, folder, err);
    if (status == 0) {
        write_special_ids(keys, &list, &files);
        status = write_templates(keys, &files, folder, err);
    }
    json_decref(files.tokenizer);
    for (size_t i = 0; i < ASSAY_COUNT(wanted); i++)
        json_decref(*wanted[i].json);
    assay_token_list_free(&list);
    return status;
}
