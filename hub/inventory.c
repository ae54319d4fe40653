#include "hub/inventory.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/digest.h"
#include "base/folder.h"
#include "hub/blobs.h"
#include "hub/revision.h"

static void add_word(struct assay_buffer *words, const char *word)
{
    assay_buffer_append(words, word, strlen(word) + 1);
}

void assay_item_add_file(struct assay_cache_item *item, const char *path, bool by_access)
{
    struct stat info;
    if (lstat(path, &info) != 0)
        return;
    add_word(&item->paths, path);
    if (S_ISREG(info.st_mode))
        item->bytes += (uint64_t)info.st_size;
    if (info.st_mtime > item->used)
        item->used = info.st_mtime;
    if (by_access && S_ISREG(info.st_mode) && info.st_atime > item->used)
        item->used = info.st_atime;
}

static void free_item(struct assay_cache_item *item)
{
    assay_buffer_free(&item->paths);
    assay_buffer_free(&item->blobs);
    assay_buffer_free(&item->refs);
}

int assay_inventory_add(struct assay_inventory *inventory, struct assay_cache_item *item,
                        struct assay_error *err)
{
    inventory->items.failed |= item->paths.failed || item->blobs.failed || item->refs.failed;
    if (item->paths.size)
        assay_buffer_append(&inventory->items, item, sizeof *item);
    if (!item->paths.size || inventory->items.failed)
        free_item(item);
    return assay_buffer_check(&inventory->items, err);
}

void assay_inventory_free(struct assay_inventory *inventory)
{
    for (size_t i = 0; i < assay_inventory_count(inventory); i++)
        free_item(assay_inventory_at(inventory, i));
    assay_buffer_free(&inventory->items);
}

struct repository {
    struct assay_inventory *inventory;
    const char *kind;
    char name[256];
    char folder[PATH_MAX];
    size_t hub_size; /* of the start of that path, up to and with hub/ */
    json_t *commits; /* an array of refs for each */
};

/* Whether a folder on the way from hub/ to `path` is a link. */
static bool is_behind_link(const struct repository *repo, const char *path)
{
    char folder[PATH_MAX];
    for (const char *end = path + repo->hub_size; (end = strchr(end + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(end - path), path);
        if (assay_is_symlink(folder))
            return true;
    }
    return false;
}

/* Version 0.1.0 kept no record of a snapshot's files, but fetched only these. */
static bool was_fetched_unrecorded(const char *name)
{
    static const char *const names[] = {"config.json",
                                        "generation_config.json",
                                        "README.md",
                                        "tokenizer.json",
                                        "tokenizer.model",
                                        "vocab.json",
                                        "merges.txt",
                                        "tokenizer_config.json",
                                        "special_tokens_map.json",
                                        "added_tokens.json",
                                        "chat_template.jinja",
                                        "chat_template.json",
                                        "model.safetensors.index.json",
                                        NULL};
    char whole[PATH_MAX];
    const size_t ending =
        assay_ends_with(name, ASSAY_DOWNLOAD_ENDING) ? strlen(ASSAY_DOWNLOAD_ENDING) : 0;
    snprintf(whole, sizeof whole, "%.*s", (int)(strlen(name) - ending), name);
    return assay_listed(whole, names) || assay_ends_with(whole, ".safetensors");
}

static int add_snapshot(struct assay_cache_item *item, const struct assay_revision *revision,
                        struct assay_error *err)
{
    struct assay_buffer names = {0};
    int status = assay_list_tree(&names, revision->folder, err);
    for (const char *name = NULL; status == 0 && assay_next_word(&name, &names);) {
        char path[PATH_MAX], digest[80];
        status = assay_path(path, err, "%s/%s", revision->folder, name);
        const bool recorded = assay_revision_digest(revision, name) != NULL,
                   linked = assay_blob_of_link(digest, path);
        if (linked && !recorded)
            add_word(&item->blobs, digest);
        if (linked || recorded || was_fetched_unrecorded(name))
            assay_item_add_file(item, path, !revision->recorded);
    }
    assay_buffer_free(&names);
    const char *name;
    json_t *file;
    json_object_foreach (revision->files, name, file)
        add_word(&item->blobs, assay_revision_digest(revision, name));
    return status;
}

/* The refs and the record go first, so that what is half removed is not taken for finished. */
static int describe_revision(struct assay_cache_item *item, const struct repository *repo,
                             const struct assay_revision *revision, struct assay_error *err)
{
    char path[PATH_MAX];
    const json_t *refs = json_object_get(repo->commits, revision->commit);
    for (size_t i = 0; i < json_array_size(refs); i++) {
        const char *ref = assay_json_bytes(json_array_get(refs, i)).data;
        if (assay_path(path, err, "%s/refs/%s", repo->folder, ref) != 0)
            return -1;
        assay_item_add_file(item, path, false);
        if (strcmp(ref, revision->commit) != 0)
            add_word(&item->refs, ref);
    }
    if (assay_path(path, err, "%s/records/%s.json", repo->folder, revision->commit) != 0)
        return -1;
    if (revision->recorded || assay_is_digest(revision->commit))
        assay_item_add_file(item, path, false);
    item->unfinished = item->paths.size == 0;
    const time_t marked = item->used;
    if (add_snapshot(item, revision, err) != 0)
        return -1;
    if (revision->recorded)
        item->used = marked;
    /* The hub forbids "--" in a name, since Hugging Face's cache has folders that are named so. */
    item->foreign = strstr(repo->name, "--") != NULL;
    for (const char *own = NULL; assay_next_word(&own, &item->paths);)
        item->foreign |= is_behind_link(repo, own);
    return 0;
}

static int add_revision(const struct repository *repo, const char *commit, struct assay_error *err)
{
    struct assay_revision revision;
    struct assay_cache_item item = {.kind = repo->kind};
    snprintf(item.name, sizeof item.name, "hf:%s@%.255s", repo->name, commit);
    int status = assay_revision_open(&revision, repo->name, commit, err);
    const bool is_ours = assay_is_digest(commit) || revision.recorded ||
                         json_array_size(json_object_get(repo->commits, commit)) > 0;
    if (status == 0 && is_ours)
        status = describe_revision(&item, repo, &revision, err);
    assay_revision_close(&revision);
    if (assay_inventory_add(repo->inventory, &item, err) != 0)
        return -1;
    return status;
}

static int note_commit(const struct repository *repo, const char *commit, const char *ref,
                       struct assay_error *err)
{
    if (!json_object_get(repo->commits, commit) &&
        json_object_set_new_nocheck(repo->commits, commit, json_array()) != 0)
        return assay_fail_machine(err, "out of memory");
    if (ref && json_array_append_new(json_object_get(repo->commits, commit),
                                     json_string_nocheck(ref)) != 0)
        return assay_fail_machine(err, "out of memory");
    return 0;
}

/* Notes the commit that `name` in the repository's folder `part` stands for, if it is one. */
static int note_entry(const struct repository *repo, const char *part, const char *name,
                      struct assay_error *err)
{
    char commit[256], path[PATH_MAX];
    if (strcmp(part, "snapshots") == 0) {
        if (!assay_is_digest(name))
            return 0;
        return note_commit(repo, name, NULL, err);
    }
    if (strcmp(part, "records") == 0) {
        if (!assay_ends_with(name, ".json"))
            return 0;
        snprintf(commit, sizeof commit, "%.*s", (int)(strlen(name) - strlen(".json")), name);
        return note_commit(repo, commit, NULL, err);
    }
    if (assay_path(path, err, "%s/refs/%s", repo->folder, name) != 0)
        return -1;
    if (assay_read_ref(commit, path) && (assay_is_digest(commit) || strcmp(commit, name) == 0))
        return note_commit(repo, commit, name, err);
    return 0;
}

typedef int folder_lister(struct assay_buffer *names, const char *folder, struct assay_error *err);

/* Notes the commits that the repository's folder `part` names. */
static int note_part(const struct repository *repo, const char *part, folder_lister *list,
                     struct assay_error *err)
{
    char folder[PATH_MAX];
    struct assay_buffer names = {0};
    int status = -1;
    if (assay_path(folder, err, "%s/%s", repo->folder, part) != 0 || list(&names, folder, err) != 0)
        goto done;
    for (const char *name = NULL; assay_next_word(&name, &names);)
        if (note_entry(repo, part, name, err) != 0)
            goto done;
    status = 0;
done:
    assay_buffer_free(&names);
    return status;
}

static int add_repository(struct repository *repo, struct assay_error *err)
{
    const char *commit;
    json_t *refs;
    int status = -1;
    repo->commits = json_object();
    if (note_part(repo, "snapshots", assay_list_folder, err) != 0 ||
        note_part(repo, "records", assay_list_tree, err) != 0 ||
        note_part(repo, "refs", assay_list_tree, err) != 0)
        goto done;
    json_object_foreach (repo->commits, commit, refs)
        if (add_revision(repo, commit, err) != 0)
            goto done;
    status = 0;
done:
    json_decref(repo->commits);
    return status;
}

static int add_owner(struct repository *repo, const char *hub, const char *owner,
                     struct assay_error *err)
{
    char folder[PATH_MAX];
    struct assay_buffer names = {0};
    if (assay_path(folder, err, "%s%s", hub, owner) != 0)
        return -1;
    int status = -1;
    if (assay_list_folder(&names, folder, err) != 0)
        goto done;
    for (const char *name = NULL; assay_next_word(&name, &names);) {
        const int size = snprintf(repo->name, sizeof repo->name, "%s/%s", owner, name);
        if ((size_t)size >= sizeof repo->name)
            continue;
        if (assay_path(repo->folder, err, "%s/%s", folder, name) != 0 ||
            add_repository(repo, err) != 0)
            goto done;
    }
    status = 0;
done:
    assay_buffer_free(&names);
    return status;
}

static bool is_blob_name(const char *name)
{
    char digest[80];
    const char *ending = strchrnul(name, '.');
    snprintf(digest, sizeof digest, "%.*s", (int)(ending - name), name);
    return (assay_is_digest(digest) || assay_starts_with(digest, ASSAY_UNHASHED_START)) &&
           (!*ending || strcmp(ending, ASSAY_DOWNLOAD_ENDING) == 0);
}

static int add_unused_blobs(struct assay_inventory *inventory, const char *kind,
                            struct assay_error *err)
{
    char path[PATH_MAX];
    struct assay_buffer names = {0};
    json_t *used = json_object();
    int status = -1;
    for (size_t i = 0; i < assay_inventory_count(inventory); i++)
        for (const char *blob = NULL;
             assay_next_word(&blob, &assay_inventory_at(inventory, i)->blobs);)
            if (json_object_set(used, blob, json_true()) != 0) {
                assay_fail_machine(err, "out of memory");
                goto done;
            }
    if (assay_cache_path(path, ASSAY_BLOBS_IN_CACHE, err) != 0)
        goto done;
    if (assay_list_folder(&names, path, err) != 0)
        goto done;
    for (const char *name = NULL; assay_next_word(&name, &names);) {
        if (!is_blob_name(name) || json_object_get(used, name))
            continue;
        struct assay_cache_item item = {.kind = kind, .unfinished = !assay_is_digest(name)};
        snprintf(item.name, sizeof item.name, "%s", name);
        if (assay_blob_path(path, name, err) != 0)
            goto done;
        assay_item_add_file(&item, path, false);
        if (assay_inventory_add(inventory, &item, err) != 0)
            goto done;
    }
    status = 0;
done:
    assay_buffer_free(&names);
    json_decref(used);
    return status;
}

int assay_inventory_add_downloads(struct assay_inventory *inventory, const char *kind,
                                  struct assay_error *err)
{
    char hub[PATH_MAX];
    if (assay_cache_path(hub, "hub/", err) != 0)
        return -1;
    struct repository repo = {.inventory = inventory, .kind = kind, .hub_size = strlen(hub)};
    struct assay_buffer owners = {0};
    int status = -1;
    if (assay_list_folder(&owners, hub, err) != 0)
        goto done;
    for (const char *owner = NULL; assay_next_word(&owner, &owners);)
        if (*owner != '.' && add_owner(&repo, hub, owner, err) != 0)
            goto done;
    status = add_unused_blobs(inventory, kind, err);
done:
    assay_buffer_free(&owners);
    return status;
}
