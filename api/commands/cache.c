#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "api/cache.h"
#include "api/commands.h"
#include "api/results.h"
#include "base/file.h"
#include "hub/blobs.h"

enum {
    DAY_SECONDS = 24 * 60 * 60
};

/* OWNER/NAME, with or without hf:, means all its revisions; @REF or @COMMIT after it means one. */
static bool names_revision(const char *word, const struct assay_cache_item *item)
{
    if (!assay_starts_with(item->name, "hf:"))
        return false;
    const char *name = item->name + strlen("hf:");
    word += assay_starts_with(word, "hf:") ? strlen("hf:") : 0;
    const size_t size = strcspn(word, "@");
    if (strncasecmp(word, name, size) != 0 || name[size] != '@')
        return false;
    if (!word[size] || strcmp(word + size, name + size) == 0)
        return true;
    for (const char *ref = NULL; assay_next_word(&ref, &item->refs);)
        if (strcmp(word + size + 1, ref) == 0)
            return true;
    return false;
}

/* A word that means nothing is refused, so that a slip is not taken for an empty cache. */
static int choose_named(const struct assay_inventory *inventory, const char *word,
                        struct assay_error *err)
{
    bool known = assay_listed(word, assay_cache_kinds);
    for (size_t i = 0; i < assay_inventory_count(inventory); i++) {
        struct assay_cache_item *item = assay_inventory_at(inventory, i);
        if (!item->foreign && (strcmp(word, item->kind) == 0 || strcmp(word, item->name) == 0 ||
                               names_revision(word, item)))
            known = item->chosen = true;
    }
    if (!known)
        return assay_fail(err,
                          "the cache has nothing named '%s'; assay cache lists the names, and the "
                          "kinds are downloads, baselines, sensitivities and evidence",
                          word);
    return 0;
}

static int choose(const struct assay_inventory *inventory, const struct assay_request *request,
                  struct assay_error *err)
{
    const double days = request->cache.older_than;
    for (size_t i = 0; i < request->positional_count; i++)
        if (choose_named(inventory, request->positionals[i], err) != 0)
            return -1;
    const time_t now = time(NULL);
    for (size_t i = 0; i < assay_inventory_count(inventory); i++) {
        struct assay_cache_item *item = assay_inventory_at(inventory, i);
        if (request->positional_count == 0)
            item->chosen = !item->foreign;
        if (days > 0 && difftime(now, item->used) < days * DAY_SECONDS)
            item->chosen = false;
    }
    return 0;
}

static json_t *item_json(const struct assay_cache_item *item)
{
    char used[32] = "";
    struct tm utc;
    if (gmtime_r(&item->used, &utc))
        strftime(used, sizeof used, "%Y-%m-%dT%H:%M:%SZ", &utc);
    json_t *refs = json_array();
    for (const char *ref = NULL; assay_next_word(&ref, &item->refs);)
        json_array_append_new(refs, assay_json_string(assay_string_of(ref)));
    return json_pack("{ss so so sI ss sb}", "kind", item->kind, "name",
                     assay_json_string(assay_string_of(item->name)), "refs", refs, "bytes",
                     (json_int_t)assay_item_bytes(item), "used", used, "finished",
                     !item->unfinished);
}

static int list_or_prune(json_t **result, const struct assay_inventory *inventory, bool prune,
                         struct assay_error *err)
{
    char folder[PATH_MAX];
    uint64_t bytes;
    json_t *items = json_array();
    for (size_t i = 0; i < assay_inventory_count(inventory); i++)
        if (assay_inventory_at(inventory, i)->chosen)
            json_array_append_new(items, item_json(assay_inventory_at(inventory, i)));
    if (assay_cache_path(folder, "", err) != 0 ||
        assay_cache_sweep(&bytes, inventory, prune, err) != 0) {
        json_decref(items);
        return -1;
    }
    folder[strlen(folder) - 1] = '\0'; /* its last slash */
    json_t *members =
        json_pack("{sb so so sI}", "pruned", prune, "items", items, "folder",
                  assay_json_string(assay_string_of(folder)), "bytes", (json_int_t)bytes);
    return assay_finish_result(result, assay_result_new("cache", NULL), members, err);
}

static int run(json_t **result, const struct assay_request *request, struct assay_error *err)
{
    char blobs[PATH_MAX];
    if (assay_check_result_paths(request, NULL, err) != 0 ||
        assay_cache_path(blobs, ASSAY_BLOBS_IN_CACHE, err) != 0)
        return -1;
    const int lock = request->cache.prune && assay_is_folder(blobs) ? assay_blobs_lock(true) : -1;
    struct assay_inventory inventory = {0};
    int status = -1;
    if (assay_cache_scan(&inventory, err) == 0 && choose(&inventory, request, err) == 0)
        status = list_or_prune(result, &inventory, request->cache.prune, err);
    assay_inventory_free(&inventory);
    if (lock >= 0)
        close(lock);
    return status;
}

const struct assay_command assay_command_cache = {
    .name = "cache",
    .usage = "[KIND|NAME...] [--older-than DAYS] [--prune]",
    .bit = ASSAY_IN_CACHE,
    .most_positionals = SIZE_MAX,
    .run = run,
};
