#include "api/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <regex.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/folder.h"
#include "base/json.h"
#include "base/output.h"
#include "datasets/wikitext.h"
#include "hub/blobs.h"

static const char downloads[] = "downloads";

const char *const assay_cache_kinds[] = {downloads, "baselines", "sensitivities", "evidence", NULL};

#define KEY "[0-9a-f]{32}"
#define ASIDE(name) "\\." name "\\" ASSAY_PARTIAL_ENDING /* see output.h */
#define FINDING "[^/.]+-[0-9a-f]{12}"
#define OPERATION FINDING "\\.op"

/* The files that are not from the hub. An item is the first part of the path in the kind's folder.
 */
static const struct file_rule {
    const char *kind;    /* also the folder's name */
    const char *pattern; /* of the path there */
    const char *magic;   /* that the file starts with, or NULL */
} file_rules[] = {
    {"baselines", "^" KEY "/" KEY "$", "assay-bl"},
    {"baselines", "^" KEY "/" ASIDE(KEY) "$", NULL},
    {"sensitivities", "^" KEY "$", "assay-sn"},
    {"sensitivities", "^" ASIDE(KEY) "$", NULL},
    {"evidence", "^" OPERATION "$", "assay-op"},
    {"evidence", "^" FINDING "\\.graph$", "assay-gr"},
    {"evidence", "^" FINDING "\\.(md|txt)$", NULL},
    {"evidence", "^" ASIDE(FINDING "\\.(op|graph|md|txt)") "$", NULL},
    {"evidence", "^core-[0-9]+-[0-9]+\\.nvcudmp$", NULL},
};

struct matcher {
    regex_t patterns[ASSAY_COUNT(file_rules)];
};

/* Looking must not count as a use, where the file's owner allows that. */
static bool has_magic(const char *path, const char *magic)
{
    char start[16] = "";
    const int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    int fd = open(path, flags | O_NOATIME);
    if (fd < 0 && errno == EPERM)
        fd = open(path, flags);
    if (fd < 0)
        return false;
    const bool has = read(fd, start, sizeof start - 1) > 0 && assay_starts_with(start, magic);
    close(fd);
    return has;
}

static void add_if_ours(struct assay_cache_item *item, const struct matcher *matcher,
                        const char *path, const char *inner)
{
    for (size_t i = 0; i < ASSAY_COUNT(file_rules); i++)
        if (strcmp(file_rules[i].kind, item->kind) == 0 &&
            regexec(&matcher->patterns[i], inner, 0, NULL, 0) == 0 && !assay_is_symlink(path) &&
            (!file_rules[i].magic || has_magic(path, file_rules[i].magic)))
            assay_item_add_file(item, path, true);
}

static int add_item(struct assay_inventory *inventory, const struct matcher *matcher,
                    const char *kind, const char *folder, const char *name, struct assay_error *err)
{
    char path[PATH_MAX];
    struct assay_cache_item item = {.kind = kind};
    struct assay_buffer inside = {0};
    const size_t skip = strlen(folder) + 1;
    snprintf(item.name, sizeof item.name, "%s", name);
    if (assay_path(path, err, "%s/%s", folder, name) != 0)
        return -1;
    struct assay_error ignored; /* a folder that cannot be read is another's */
    if (assay_is_folder(path) && !assay_is_symlink(path))
        assay_list_folder(&inside, path, &ignored);
    else
        add_if_ours(&item, matcher, path, path + skip);
    for (const char *file = NULL; assay_next_word(&file, &inside);)
        if (assay_path(path, &ignored, "%s/%s/%s", folder, name, file) == 0)
            add_if_ours(&item, matcher, path, path + skip);
    assay_buffer_free(&inside);
    return assay_inventory_add(inventory, &item, err);
}

static int add_kind(struct assay_inventory *inventory, const struct matcher *matcher,
                    const char *kind, struct assay_error *err)
{
    char folder[PATH_MAX];
    struct assay_buffer names = {0};
    if (assay_cache_path(folder, kind, err) != 0)
        return -1;
    int status = assay_list_folder(&names, folder, err);
    for (const char *name = NULL; status == 0 && assay_next_word(&name, &names);)
        status = add_item(inventory, matcher, kind, folder, name, err);
    assay_buffer_free(&names);
    return status;
}

static int add_wikitext(struct assay_inventory *inventory, struct assay_error *err)
{
    char text[PATH_MAX], partial[PATH_MAX];
    struct assay_cache_item item = {.kind = downloads, .name = "wikitext2"};
    if (assay_cache_path(text, ASSAY_WIKITEXT_IN_CACHE, err) != 0 ||
        assay_path(partial, err, "%s.zip" ASSAY_DOWNLOAD_ENDING, text) != 0)
        return -1;
    item.unfinished = assay_is_symlink(text) || !assay_is_wikitext(text);
    if (!item.unfinished)
        assay_item_add_file(&item, text, false);
    assay_item_add_file(&item, partial, false);
    return assay_inventory_add(inventory, &item, err);
}

int assay_cache_scan(struct assay_inventory *inventory, struct assay_error *err)
{
    if (assay_inventory_add_downloads(inventory, downloads, err) != 0 ||
        add_wikitext(inventory, err) != 0)
        return -1;
    struct matcher matcher;
    size_t ready = 0;
    while (ready < ASSAY_COUNT(file_rules) &&
           regcomp(&matcher.patterns[ready], file_rules[ready].pattern, REG_EXTENDED | REG_NOSUB) ==
               0)
        ready++;
    int status = ready == ASSAY_COUNT(file_rules) ? 0 : assay_fail_machine(err, "out of memory");
    for (const char *const *kind = assay_cache_kinds; *kind && status == 0; kind++)
        if (*kind != downloads)
            status = add_kind(inventory, &matcher, *kind, err);
    while (ready > 0)
        regfree(&matcher.patterns[--ready]);
    return status;
}

static uint64_t blob_bytes(const char *digest)
{
    char path[PATH_MAX];
    struct stat info;
    struct assay_error ignored;
    if (assay_blob_path(path, digest, &ignored) != 0 || lstat(path, &info) != 0)
        return 0;
    return S_ISREG(info.st_mode) ? (uint64_t)info.st_size : 0;
}

uint64_t assay_item_bytes(const struct assay_cache_item *item)
{
    uint64_t bytes = item->bytes;
    for (const char *digest = NULL; assay_next_word(&digest, &item->blobs);)
        bytes += blob_bytes(digest);
    return bytes;
}

/* Also removes the folders that this leaves empty, but not those directly in the cache. */
static int remove_file(const char *path, struct assay_error *err)
{
    char root[PATH_MAX], folder[PATH_MAX];
    if (assay_cache_path(root, "", err) != 0 || assay_path(folder, err, "%s", path) != 0)
        return -1;
    if (unlink(path) != 0 && errno != ENOENT)
        return assay_fail_errno(err, "cannot remove %s", path);
    const char *top = strchr(folder + strlen(root), '/');
    for (char *slash; (slash = strrchr(folder, '/')) != top;) {
        *slash = '\0';
        if (rmdir(folder) != 0)
            break;
    }
    return 0;
}

/* The blobs that chosen items use and no other does. NULL if memory ran out. */
static json_t *blobs_of_chosen_alone(const struct assay_inventory *inventory)
{
    json_t *blobs = json_object();
    for (size_t i = 0; i < assay_inventory_count(inventory); i++) {
        const struct assay_cache_item *item = assay_inventory_at(inventory, i);
        for (const char *digest = NULL; item->chosen && assay_next_word(&digest, &item->blobs);)
            json_object_set(blobs, digest, json_true());
    }
    for (size_t i = 0; i < assay_inventory_count(inventory); i++) {
        const struct assay_cache_item *item = assay_inventory_at(inventory, i);
        for (const char *digest = NULL; !item->chosen && assay_next_word(&digest, &item->blobs);)
            json_object_del(blobs, digest);
    }
    return blobs;
}

int assay_cache_sweep(uint64_t *bytes, const struct assay_inventory *inventory, bool prune,
                      struct assay_error *err)
{
    *bytes = 0;
    for (size_t i = 0; i < assay_inventory_count(inventory); i++) {
        const struct assay_cache_item *item = assay_inventory_at(inventory, i);
        if (!item->chosen)
            continue;
        *bytes += item->bytes;
        for (const char *path = NULL; prune && assay_next_word(&path, &item->paths);)
            if (remove_file(path, err) != 0)
                return -1;
    }
    json_t *blobs = blobs_of_chosen_alone(inventory);
    int status = blobs ? 0 : assay_fail_machine(err, "out of memory");
    for (void *at = json_object_iter(blobs); at && status == 0;
         at = json_object_iter_next(blobs, at)) {
        char path[PATH_MAX];
        *bytes += blob_bytes(json_object_iter_key(at));
        status = assay_blob_path(path, json_object_iter_key(at), err);
        if (status == 0 && prune)
            status = remove_file(path, err);
    }
    json_decref(blobs);
    return status;
}
