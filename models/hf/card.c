#include "models/hf/card.h"

#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/progress.h"
#include "models/hf/front_matter.h"
#include "models/hf/local_paths.h"

enum {
    MAX_VALUES = 1024,
};

static const char hub[] = "https://huggingface.co/";

struct card {
    json_t *fields;
    const char *folder, *repo;
};

/* Borrowed. NULL past the last. */
static const char *text_at(const struct card *card, const char *field, size_t index)
{
    return json_string_value(json_array_get(json_object_get(card->fields, field), index));
}

/* The hub's copy of a card was not written on this machine. */
static bool names_local_file(const struct card *card, const char *text)
{
    return !card->repo && strchr(text, '/') && assay_is_near(text, card->folder);
}

/* Frees `text`. An empty one makes no key. */
static void set_built_text(struct assay_keys *keys, const char *name, struct assay_buffer *text)
{
    keys->failed |= text->failed;
    if (text->size)
        assay_keys_set_text(keys, name, text->data);
    assay_buffer_free(text);
}

/* Several are joined by commas, as llama.cpp's converter joins licences. */
static void write_text(struct assay_keys *keys, const char *name, const struct card *card,
                       const char *field)
{
    struct assay_buffer joined = {0};
    const char *text;
    for (size_t i = 0; (text = text_at(card, field, i)); i++)
        if (!assay_holds_path(text) && !names_local_file(card, text))
            assay_buffer_printf(&joined, "%s%s", joined.size ? "," : "", text);
    set_built_text(keys, name, &joined);
}

static void append_escaped_path(struct assay_buffer *out, const char *path)
{
    for (const unsigned char *c = (const unsigned char *)path; *c; c++)
        assay_buffer_printf(out, *c > ' ' && *c < 127 && !strchr("\"<>", *c) ? "%c" : "%%%02X", *c);
}

static bool is_file_of(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct assay_error ignored;
    return assay_path(path, &ignored, "%s/%s", folder, name) == 0 && assay_exists(path) &&
           !assay_is_folder(path);
}

static void write_license_link(struct assay_keys *keys, const struct card *card)
{
    const char *link = text_at(card, "license_link", 0);
    if (!link)
        return;
    const bool relative = assay_is_inner_path(link) && link[0] != '~' && !strpbrk(link, ":\\");
    struct assay_buffer address = {0};
    if (relative && card->repo) {
        assay_buffer_printf(&address, "%s%s/blob/main/", hub, card->repo);
        append_escaped_path(&address, link + (assay_starts_with(link, "./") ? 2 : 0));
    } else if (assay_is_public_address(link) || (relative && is_file_of(card->folder, link))) {
        assay_buffer_puts(&address, link);
    }
    set_built_text(keys, "general.license.link", &address);
}

/* Trainers put paths among the tags, as in base_model:adapter:runs/7, so none with a slash
 * is kept. */
static void write_list(struct assay_keys *keys, const char *name, const struct card *card,
                       const char *field)
{
    struct assay_key key = {.name = (char *)name, .type = ASSAY_VALUE_STRING, .is_array = true};
    json_t *seen = json_object();
    const char *text;
    for (size_t i = 0; (text = text_at(card, field, i)); i++) {
        if (strpbrk(text, "/\\") || json_object_get(seen, text))
            continue;
        keys->failed |= json_object_set_new(seen, text, json_null()) != 0;
        assay_append_gguf_string(&key.bytes, assay_string_of(text));
        key.count++;
    }
    keys->failed |= key.bytes.failed;
    if (key.count)
        assay_keys_set(keys, &key);
    assay_buffer_free(&key.bytes);
    json_decref(seen);
}

/* `repo` is OWNER/NAME. */
static void write_repo(struct assay_keys *keys, const char *owner_key, const char *address_key,
                       const char *repo)
{
    struct assay_buffer owner = {0}, address = {0};
    assay_repair_utf8(&owner, repo, strcspn(repo, "/"));
    set_built_text(keys, owner_key, &owner);
    assay_buffer_puts(&address, hub);
    append_escaped_path(&address, repo);
    set_built_text(keys, address_key, &address);
}

/* OWNER/NAME, or NULL. Cards that a trainer wrote often give a local path instead. */
static const char *base_repo(const struct card *card, const char *text)
{
    if (assay_starts_with(text, hub))
        return assay_is_repo_name(text + strlen(hub)) ? text + strlen(hub) : NULL;
    if (!assay_is_repo_name(text))
        return NULL;
    if (!assay_looks_like_trainers_path(text) && !names_local_file(card, text))
        return text;
    assay_note("the card's base_model %s is taken for a local path, and left out; if it is on the "
               "hub, give its whole address",
               text);
    return NULL;
}

static void write_base_model(struct assay_keys *keys, size_t index, const char *repo)
{
    char name[64], owner[64], address[64];
    snprintf(name, sizeof name, "general.base_model.%zu.name", index);
    snprintf(owner, sizeof owner, "general.base_model.%zu.organization", index);
    snprintf(address, sizeof address, "general.base_model.%zu.repo_url", index);
    assay_keys_set_u32(keys, "general.base_model.count", index + 1);
    assay_keys_set_text(keys, name, assay_base_name(repo));
    write_repo(keys, owner, address, repo);
}

static void write_base_models(struct assay_keys *keys, const struct card *card)
{
    size_t count = 0;
    const char *text;
    for (size_t i = 0; (text = text_at(card, "base_model", i)); i++) {
        const char *repo = base_repo(card, text);
        if (!repo)
            continue;
        write_base_model(keys, count++, repo);
    }
}

/* Each may cost a search of the disk, and a base model three keys. */
static int check_counts(const struct card *card, struct assay_error *err)
{
    static const char *const fields[] = {"license", "license_name", "base_model"};
    for (size_t i = 0; i < ASSAY_COUNT(fields); i++)
        if (text_at(card, fields[i], MAX_VALUES))
            return assay_fail(err, "%s has more values than the limit of %d", fields[i],
                              MAX_VALUES);
    return 0;
}

static int read_card(struct card *card, const char *path, struct assay_error *err)
{
    static const char *const fields[] = {
        "license", "license_name", "license_link", "tags", "language", "base_model", NULL};
    struct assay_buffer raw = {0}, text = {0};
    int status = -1;
    if (assay_read_edited_file(&raw, path, ASSAY_MAX_TYPED_BYTES, err) != 0)
        goto done;
    assay_repair_utf8(&text, raw.data, raw.size);
    if (assay_buffer_check(&text, err) != 0)
        goto done;
    card->fields = assay_front_matter(text.size ? text.data : "", fields, err);
    if (!card->fields || check_counts(card, err) != 0) {
        assay_fail_in(err, path);
        goto done;
    }
    status = 0;
done:
    assay_buffer_free(&text);
    assay_buffer_free(&raw);
    return status;
}

int assay_convert_card(struct assay_keys *keys, const char *folder, const char *repo,
                       struct assay_error *err)
{
    char path[PATH_MAX];
    if (repo)
        write_repo(keys, "general.organization", "general.source.repo_url", repo);
    if (assay_path(path, err, "%s/README.md", folder) != 0)
        return -1;
    if (!assay_exists(path))
        return 0;
    struct card card = {.folder = folder, .repo = repo};
    const int status = read_card(&card, path, err);
    if (status == 0) {
        write_text(keys, "general.license", &card, "license");
        write_text(keys, "general.license.name", &card, "license_name");
        write_license_link(keys, &card);
        write_list(keys, "general.tags", &card, "tags");
        write_list(keys, "general.languages", &card, "language");
        write_base_models(keys, &card);
    }
    json_decref(card.fields);
    return status;
}

int assay_convert_adapter_card(struct assay_keys *keys, const char *folder, const char *repo,
                               const char *base, struct assay_error *err)
{
    struct assay_keys own = {0};
    const int status = assay_convert_card(&own, folder, repo, err);
    if (base && !assay_keys_find(&own, "general.base_model.count"))
        write_base_model(&own, 0, base);
    if (assay_keys_find(&own, "general.license"))
        assay_keys_remove_prefix(keys, "general.license");
    assay_keys_remove_prefix(keys, "general.base_model.");
    assay_keys_remove_prefix(keys, "general.source.");
    assay_keys_remove(keys, "general.organization");
    assay_keys_copy(keys, &own);
    keys->failed |= own.failed;
    assay_keys_free(&own);
    return status;
}
