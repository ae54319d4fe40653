#include "models/hf/tokenizer/added_tokens.h"

#include <string.h>

#include "models/hf/caveats.h"

/* The first token to take white space with it. */
struct stripper {
    const char *file, *text, *flag;
};

struct adding {
    struct assay_token_list *list;
    const char *file; /* being read */
    json_t *listed;   /* the texts that came with an id, as keys */
    size_t next_id;   /* of a token that comes with none */
    struct stripper stripper;
    bool has_fixed_ids; /* tokenizer.json has been read, and no other file may give one of its ids
                           away */
};

/* As llama.cpp's converter has it. */
static enum assay_token_type type_of(const char *text, bool special)
{
    /* Gemma 4's marks of thoughts and tools, which a server must see in the text. */
    static const char *const shown[] = {
        "<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
        "<|tool_response>", "<tool_response|>", "<|\"|>",       NULL};
    static const char *const spellings[] = {"<pad>", "<mask>", "<2mass>", "[@BOS@]", NULL};
    static const char *const brackets[][2] = {
        {"<|", "|>"}, {"<\xef\xbd\x9c", "\xef\xbd\x9c>"}, {"<unused", ">"}};
    if (assay_listed(text, shown))
        return ASSAY_TOKEN_USER_DEFINED;
    for (size_t i = 0; i < ASSAY_COUNT(brackets); i++)
        special |= assay_starts_with(text, brackets[i][0]) && assay_ends_with(text, brackets[i][1]);
    return special || assay_listed(text, spellings) ? ASSAY_TOKEN_CONTROL
                                                    : ASSAY_TOKEN_USER_DEFINED;
}

static int refuse_flag(const char *file, const char *text, const char *flag,
                       struct assay_error *err)
{
    return assay_fail(err,
                      "%s: %s = true, of the token '%.80s', is not supported: GGUF cannot hold it",
                      file, flag, text);
}

static int check_flags(struct adding *job, const json_t *entry, const char *text,
                       struct assay_error *err)
{
    static const char *const flags[] = {"special", "single_word", "lstrip", "rstrip", NULL};
    if (assay_json_check_flags(entry, flags, err) != 0)
        return assay_fail_in(err, job->file);
    if (assay_json_flag(entry, "single_word", false))
        return refuse_flag(job->file, text, "single_word", err);
    if (!job->stripper.flag && assay_json_flag(entry, "lstrip", false))
        job->stripper = (struct stripper){job->file, text, "lstrip"};
    if (!job->stripper.flag && assay_json_flag(entry, "rstrip", false))
        job->stripper = (struct stripper){job->file, text, "rstrip"};
    return 0;
}

/* `entry` has its flags, or is NULL. */
static int add_listed(struct adding *job, double id, const char *text, const json_t *entry,
                      struct assay_error *err)
{
    if (!text || !(id >= 0))
        return assay_fail(err, "%s: an added token needs a text, and a whole number as its id",
                          job->file);
    if (!*text)
        return 0;
    if (check_flags(job, entry, text, err) != 0)
        return -1;
    const struct assay_string held =
        id < (double)job->list->size ? job->list->texts[(size_t)id] : (struct assay_string){0};
    if (job->has_fixed_ids && held.data && !assay_string_is(held, text))
        return assay_fail(err, "token %.0f is '%.*s' in tokenizer.json, but '%.80s' in %s", id,
                          (int)assay_min(held.size, 80), held.data, text, job->file);
    job->list->failed |= json_object_set_new(job->listed, text, json_true()) != 0;
    assay_token_list_set(job->list, id, assay_string_of(text),
                         type_of(text, assay_json_flag(entry, "special", false)), -1000);
    return 0;
}

static double id_in(const json_t *value)
{
    return assay_is_token_id(value) ? json_number_value(value) : -1;
}

static int add_from_tokenizer(struct adding *job, const json_t *tokens, struct assay_error *err)
{
    if (tokens && !json_is_array(tokens))
        return assay_fail(err, "%s: added_tokens must be a list", job->file);
    const json_t *entry;
    size_t index;
    json_array_foreach (tokens, index, entry)
        if (add_listed(job, id_in(json_object_get(entry, "id")),
                       assay_json_text(entry, "content", NULL), entry, err) != 0)
            return -1;
    return 0;
}

static int add_from_decoder(struct adding *job, json_t *decoder, struct assay_error *err)
{
    if (decoder && !json_is_object(decoder))
        return assay_fail(err, "%s: added_tokens_decoder must be an object", job->file);
    const char *key;
    const json_t *entry;
    json_object_foreach (decoder, key, entry) {
        const bool is_number = *key && !key[strspn(key, "0123456789")];
        if (add_listed(job, is_number ? strtod(key, NULL) : -1,
                       assay_json_text(entry, "content", NULL), entry, err) != 0)
            return -1;
    }
    return 0;
}

/* As in Transformers, added_tokens.json counts only without added_tokens_decoder. Of two tokens
 * with one id, Transformers would give one another id, which no weight stands for. */
static int add_all_listed(struct adding *job, const struct assay_tokenizer_files *files,
                          struct assay_error *err)
{
    json_t *decoder = assay_json_member(files->settings, "added_tokens_decoder");
    const char *text;
    const json_t *id;
    job->file = files->origin;
    if (add_from_tokenizer(job, assay_json_member(files->tokenizer, "added_tokens"), err) != 0)
        return -1;
    job->has_fixed_ids = files->tokenizer != NULL;
    job->file = "added_tokens.json";
    json_object_foreach (decoder ? NULL : files->added, text, id)
        if (!json_object_get(job->listed, text) && add_listed(job, id_in(id), text, NULL, err) != 0)
            return -1;
    job->file = "tokenizer_config.json";
    return add_from_decoder(job, decoder, err);
}

/* Transformers makes a special token of each that a setting names, at the end if it is new. */
static int add_named(struct adding *job, const char *setting, const json_t *token,
                     struct assay_error *err)
{
    const json_t *content = json_is_object(token) ? json_object_get(token, "content") : token;
    if (token && !json_is_null(token) && !json_is_string(content))
        return assay_fail(err, "%s: %s must give the text of a token", job->file, setting);
    const char *text = assay_token_content(token);
    if (!text || json_object_get(job->listed, text))
        return 0;
    if (check_flags(job, token, text, err) != 0)
        return -1;
    struct assay_token_list *list = job->list;
    const long id = assay_token_list_find(list, text);
    if (id < 0)
        assay_token_list_append(list, job->next_id++, text, type_of(text, true));
    else if (list->types[id] == ASSAY_TOKEN_NORMAL || list->types[id] == ASSAY_TOKEN_USER_DEFINED)
        list->types[id] = (int32_t)type_of(text, true);
    return 0;
}

static int add_all_named(struct adding *job, json_t *settings, struct assay_error *err)
{
    static const char *const singles[] = {"bos_token", "eos_token", "unk_token",  "sep_token",
                                          "pad_token", "cls_token", "mask_token", NULL};
    static const char *const lists[] = {"additional_special_tokens", "extra_special_tokens", NULL};
    for (const char *const *name = singles; *name; name++)
        if (add_named(job, *name, json_object_get(settings, *name), err) != 0)
            return -1;
    /* A model's own, such as image_token. None is made new: use_auth_token is no such setting. */
    const char *key;
    const json_t *token;
    json_object_foreach (settings, key, token) {
        const char *text = assay_ends_with(key, "_token") && !assay_starts_with(key, "add_")
                               ? assay_token_content(token)
                               : NULL;
        if (text && assay_token_list_find(job->list, text) >= 0 &&
            add_named(job, key, token, err) != 0)
            return -1;
    }
    for (const char *const *name = lists; *name; name++) {
        json_t *tokens = assay_json_member(settings, *name);
        size_t index;
        if (tokens && !json_is_array(tokens) && !json_is_object(tokens))
            return assay_fail(err, "%s: %s must be a list", job->file, *name);
        json_array_foreach (tokens, index, token)
            if (add_named(job, *name, token, err) != 0)
                return -1;
        json_object_foreach (tokens, key, token)
            if (add_named(job, *name, token, err) != 0)
                return -1;
    }
    return 0;
}

/* Phi's tokenizers all have such tokens, and their GGUF files are in wide use without the flags. */
static int check_stripping(struct assay_keys *keys, const struct adding *job,
                           struct assay_error *err)
{
    const struct stripper *found = &job->stripper;
    if (!found->flag)
        return 0;
    const json_t *listed = job->listed;
    if (!json_object_get(listed, "<|im_sep|>") &&
        !(json_object_get(listed, "<|assistant|>") && json_object_get(listed, "<|end|>")))
        return refuse_flag(found->file, found->text, found->flag, err);
    assay_add_caveat(
        keys, "GGUF cannot hold the lstrip and rstrip of Phi's tokens; llama.cpp strips after "
              "them only in a model with Phi-3 in its name.");
    return 0;
}

/* A user-defined token is looked for in the text itself, which has spaces and not their marks. */
static void unmark_spaces(struct assay_token_list *list)
{
    struct assay_buffer plain = {0};
    for (size_t id = 0; id < list->size && !plain.failed; id++) {
        if (list->types[id] != ASSAY_TOKEN_USER_DEFINED)
            continue;
        plain.size = 0;
        assay_append_replacing(&plain, list->texts[id], ASSAY_SPACE_MARK, " ");
        if (!plain.failed && plain.size != list->texts[id].size)
            assay_token_list_set(list, (double)id, (struct assay_string){plain.data, plain.size},
                                 ASSAY_TOKEN_USER_DEFINED, list->scores[id]);
    }
    list->failed |= plain.failed;
    assay_buffer_free(&plain);
}

int assay_add_tokens(struct assay_token_list *list, struct assay_keys *keys,
                     const struct assay_tokenizer_files *files, struct assay_error *err)
{
    if (list->beyond)
        return assay_fail(err, "the tokenizer has more tokens than the %zu that the model embeds",
                          list->size);
    struct adding job = {.list = list, .listed = json_object(), .next_id = list->size};
    int status = -1;
    if (add_all_listed(&job, files, err) != 0 || assay_token_list_index(list, err) != 0)
        goto done;
    while (!list->beyond && job.next_id > 0 && !list->texts[job.next_id - 1].data)
        job.next_id--;
    job.file = "tokenizer_config.json";
    if (add_all_named(&job, files->settings, err) != 0)
        goto done;
    job.file = "special_tokens_map.json";
    if (assay_tokenizer_uses_map(files) && add_all_named(&job, files->special, err) != 0)
        goto done;
    if (check_stripping(keys, &job, err) != 0)
        goto done;
    const long turn_end = assay_token_list_find(list, "</assistant>");
    if (turn_end >= 0 && assay_tokenizer_is_for(files, "laguna")) /* or a server would show it */
        list->types[turn_end] = ASSAY_TOKEN_CONTROL;
    if (!files->stages.byte_level)
        unmark_spaces(list);
    if (list->beyond)
        assay_add_caveat(keys, "Added tokens past the model's %zu embeddings are left out.",
                         list->size);
    status = 0;
done:
    json_decref(job.listed);
    return status;
}
