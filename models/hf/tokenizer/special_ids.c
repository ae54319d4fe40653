#include "models/hf/tokenizer/special_ids.h"

#include <math.h>
#include <string.h>

#include "models/hf/caveats.h"

static const char eot_key[] = "tokenizer.ggml.eot_token_id",
                  eom_key[] = "tokenizer.ggml.eom_token_id";

struct purpose {
    const char *token, *id; /* the settings that give it */
    const char *key;
    const char *add, *add_key; /* for BOS and EOS */
};

enum {
    BOS,
    EOS
};

static const struct purpose purposes[] = {
    [BOS] = {"bos_token", "bos_token_id", "tokenizer.ggml.bos_token_id", "add_bos_token",
             "tokenizer.ggml.add_bos_token"},
    [EOS] = {"eos_token", "eos_token_id", "tokenizer.ggml.eos_token_id", "add_eos_token",
             "tokenizer.ggml.add_eos_token"},
    {"unk_token", "unk_token_id", .key = "tokenizer.ggml.unknown_token_id"},
    {"pad_token", "pad_token_id", .key = "tokenizer.ggml.padding_token_id"},
    {"sep_token", "sep_token_id", .key = "tokenizer.ggml.seperator_token_id"},
    {"mask_token", "mask_token_id", .key = "tokenizer.ggml.mask_token_id"},
};

struct writing {
    struct assay_keys *keys;
    const struct assay_token_list *list;
    const struct assay_tokenizer_files *files;
};

/* A setting that gives ids is one number or a list. */
static size_t count_of(const json_t *ids)
{
    return json_is_array(ids) ? json_array_size(ids) : ids != NULL;
}

static const json_t *item_of(const json_t *ids, size_t index)
{
    return json_is_array(ids) ? json_array_get(ids, index) : ids;
}

/* -1 if the vocabulary has no such id: configs say "none" so, or keep another model's default. */
static long id_at(const struct writing *job, const json_t *ids, size_t index)
{
    const json_t *id = item_of(ids, index);
    if (!assay_is_token_id(id) || json_number_value(id) >= (double)job->list->size)
        return -1;
    return (long)json_number_value(id);
}

static int check_ids(const json_t *ids, const char *file, const char *name, struct assay_error *err)
{
    for (size_t i = 0; i < count_of(ids); i++) {
        const double id = json_number_value(item_of(ids, i));
        if (!json_is_number(item_of(ids, i)) || id != floor(id))
            return assay_fail(err, "%s: %s must be a whole number, or a list of them", file, name);
    }
    return 0;
}

static const json_t *configured(const struct writing *job, const char *name)
{
    const json_t *config = job->files->config, *value = assay_json_member(config, name);
    return value ? value : assay_json_member(json_object_get(config, "text_config"), name);
}

/* The token that the setting `name` spells, or -1. */
static long named_id(const struct writing *job, const char *name)
{
    const char *text = assay_token_content(json_object_get(job->files->settings, name)),
               *mapped = assay_token_content(json_object_get(job->files->special, name));
    if (mapped && (!text || assay_tokenizer_uses_map(job->files)))
        text = mapped;
    return text ? assay_token_list_find(job->list, text) : -1;
}

static long id_of(const struct writing *job, const struct purpose *purpose)
{
    const long id = named_id(job, purpose->token);
    return id >= 0 ? id : id_at(job, configured(job, purpose->id), 0);
}

static bool templates_use(const struct assay_keys *keys, const char *variable)
{
    for (const struct assay_key *key = keys->items; key < keys->items + keys->count; key++)
        if (assay_starts_with(key->name, "tokenizer.chat_template") &&
            strstr(assay_keys_text(keys, key->name, ""), variable))
            return true;
    return false;
}

/* The token that the post-processor adds becomes BOS or EOS, since GGUF can add no other. */
static int follow_processor(const struct writing *job, const struct purpose *purpose,
                            const struct assay_added_end *end, struct assay_error *err)
{
    const long id = end->id ? id_at(job, end->id, 0) : assay_token_list_find(job->list, end->text),
               named = named_id(job, purpose->token);
    if (id < 0)
        return assay_fail(err,
                          "%s: the post_processor adds '%.80s', which is not in the vocabulary",
                          job->files->origin, end->text);
    if (named >= 0 && named != id && templates_use(job->keys, purpose->token))
        return assay_fail(err,
                          "%s: the post_processor adds '%.80s', but the chat template uses another "
                          "%s; GGUF holds only one",
                          job->files->origin, end->text, purpose->token);
    if (named >= 0 && named != id && purpose == &purposes[EOS])
        assay_keys_set_u32(job->keys, eot_key, (size_t)named);
    assay_keys_set_u32(job->keys, purpose->key, (size_t)id);
    return 0;
}

/* As in llama.cpp's converter, the flag in the settings counts where the post-processor
 * is silent. */
static int write_adding(const struct writing *job, const struct purpose *purpose,
                        const struct assay_added_end *end, bool otherwise, struct assay_error *err)
{
    if (end->text && follow_processor(job, purpose, end, err) != 0)
        return -1;
    const bool adds = end->decided ? end->text != NULL
                                   : assay_json_flag(job->files->settings, purpose->add, otherwise);
    /* Only SentencePiece has defaults that mean something. */
    if (adds && job->files->tokenizer && !assay_keys_find(job->keys, purpose->key))
        return assay_fail(err, "tokenizer_config.json: %s is true, but there is no %s",
                          purpose->add, purpose->token);
    assay_keys_set_bool(job->keys, purpose->add_key, adds);
    return 0;
}

/* An ordinary token or BOS among the end tokens is another model's default, left in a config. */
static bool may_end(const struct writing *job, long id)
{
    return id >= 0 && assay_keys_number(job->keys, purposes[BOS].key, -1) != (double)id &&
           (job->list->types[id] == ASSAY_TOKEN_CONTROL ||
            job->list->types[id] == ASSAY_TOKEN_USER_DEFINED);
}

/* llama.cpp knows most end tokens by their spelling, and its converter leaves them to that. Any
 * other goes in `key`, or if that is taken in the other of the two. */
static void write_end(const struct writing *job, const struct assay_tokenizer *tokenizer, long id,
                      const char *key)
{
    struct assay_keys *keys = job->keys;
    if (!may_end(job, id) || assay_token_ends(tokenizer, (int32_t)id) ||
        assay_keys_number(keys, eot_key, -1) == (double)id ||
        assay_keys_number(keys, eom_key, -1) == (double)id)
        return;
    if (assay_keys_find(keys, key))
        key = key == eot_key ? eom_key : eot_key;
    if (assay_keys_find(keys, key))
        assay_add_caveat(
            keys, "GGUF has no room for more end tokens, so token %ld is not marked as one.", id);
    else
        assay_keys_set_u32(keys, key, (size_t)id);
}

static int write_ends(const struct writing *job, struct assay_error *err)
{
    const json_t *stops = assay_json_member(job->files->generation, "eos_token_id");
    if (check_ids(stops, "generation_config.json", "eos_token_id", err) != 0)
        return -1;
    if (!stops)
        stops = configured(job, "eos_token_id");
    /* It borrows only the keys' values, which stay where they are as other keys are set. */
    struct assay_tokenizer *tokenizer = assay_tokenizer_open(job->keys, false, err);
    if (!tokenizer)
        return -1;
    write_end(job, tokenizer, named_id(job, "eot_token"), eot_key);
    if (assay_tokenizer_is_for(job->files, "glm4")) /* its turn ends where the user's begins */
        write_end(job, tokenizer, assay_token_list_find(job->list, "<|user|>"), eot_key);
    /* llama.cpp's converter gives these two families a token that ends a turn. */
    if (assay_tokenizer_is_for(job->files, "laguna"))
        write_end(job, tokenizer, assay_token_list_find(job->list, "</assistant>"), eot_key);
    const long eot = assay_token_list_find(job->list, "<|eot|>");
    if (assay_tokenizer_is_for(job->files, "muse_glimmer") && eot >= 0)
        assay_keys_set_u32(job->keys, eot_key, (size_t)eot);
    /* Nothing says that these end a turn, and llama.cpp inserts the token that does. */
    for (size_t i = 0; i < count_of(stops); i++)
        write_end(job, tokenizer, id_at(job, stops, i), eom_key);
    assay_tokenizer_close(tokenizer);
    return 0;
}

static int write_suppressed(const struct writing *job, struct assay_error *err)
{
    const json_t *ids = assay_json_member(job->files->generation, "suppress_tokens");
    if (check_ids(ids, "generation_config.json", "suppress_tokens", err) != 0)
        return -1;
    int32_t *values = assay_alloc(count_of(ids), sizeof *values, err);
    if (!values)
        return -1;
    size_t count = 0;
    for (size_t i = 0; i < count_of(ids); i++)
        if (id_at(job, ids, i) >= 0)
            values[count++] = (int32_t)id_at(job, ids, i);
    if (count)
        assay_keys_set_numbers(job->keys, "tokenizer.ggml.suppress_tokens", ASSAY_VALUE_I32, values,
                               count);
    free(values);
    return 0;
}

int assay_write_special_ids(struct assay_keys *keys, const struct assay_token_list *list,
                            const struct assay_tokenizer_files *files, struct assay_error *err)
{
    const struct writing job = {keys, list, files};
    for (const struct purpose *purpose = purposes; purpose < purposes + ASSAY_COUNT(purposes);
         purpose++) {
        if (check_ids(configured(&job, purpose->id), "config.json", purpose->id, err) != 0)
            return -1;
        const long id = id_of(&job, purpose);
        if (id >= 0)
            assay_keys_set_u32(keys, purpose->key, (size_t)id);
    }
    if (write_adding(&job, &purposes[BOS], &files->stages.first, !files->tokenizer, err) != 0 ||
        write_adding(&job, &purposes[EOS], &files->stages.last, false, err) != 0)
        return -1;
    /* Gemma 4 needs BOS whatever its files say, and llama.cpp always adds it. */
    if (strcmp(assay_keys_text(keys, "tokenizer.ggml.model", ""), "gemma4") == 0)
        assay_keys_set_bool(keys, purposes[BOS].add_key, true);
    if (assay_keys_check(keys, err) != 0 || write_ends(&job, err) != 0)
        return -1;
    return write_suppressed(&job, err);
}
