#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "api/cache.h"
#include "base/file.h"
#include "cli/command.h"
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

static int choose(const struct assay_inventory *inventory, const struct arguments *args,
                  double days, struct assay_error *err)
{
    for (size_t i = 0; i < args->positional_count; i++)
        if (choose_named(inventory, args->positionals[i], err) != 0)
            return -1;
    const time_t now = time(NULL);
    for (size_t i = 0; i < assay_inventory_count(inventory); i++) {
        struct assay_cache_item *item = assay_inventory_at(inventory, i);
        if (args->positional_count == 0)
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

static void state_cell(struct assay_document *document, const json_t *item)
{
    struct assay_buffer words = {0};
    const json_t *refs = json_object_get(item, "refs");
    assay_buffer_puts(&words, assay_json_flag(item, "finished", true) ? "" : "(unfinished)");
    for (size_t i = 0; i < json_array_size(refs); i++)
        assay_buffer_printf(&words, "%s%s", i ? ", " : "",
                            json_string_value(json_array_get(refs, i)));
    assay_cell(document, "%s", words.failed ? "" : words.data);
    assay_buffer_free(&words);
}

static void report(struct assay_document *document, const json_t *result)
{
    const json_t *items = json_object_get(result, "items");
    char size[32];
    if (json_array_size(items)) {
        assay_table_begin(document, "lllrl", "kind|name|refs|size|last used");
        for (size_t i = 0; i < json_array_size(items); i++) {
            const json_t *item = json_array_get(items, i);
            assay_cell(document, "%s", assay_json_text(item, "kind", ""));
            assay_cell(document, "%s", assay_json_text(item, "name", ""));
            state_cell(document, item);
            assay_cell(document, "%s", assay_format_bytes(size, assay_json_real(item, "bytes")));
            assay_cell(document, "%.10s", assay_json_text(item, "used", ""));
        }
        assay_table_end(document);
    }
    const bool pruned = assay_json_flag(result, "pruned", false);
    assay_paragraph(document, "%zu item(s) %s %s; %s %s.", json_array_size(items),
                    pruned ? "removed from" : "in", assay_json_text(result, "folder", ""),
                    pruned ? "that freed" : "--prune would free",
                    assay_format_bytes(size, assay_json_real(result, "bytes")));
}

static int sweep(const struct assay_inventory *inventory, const struct arguments *args,
                 struct assay_error *err)
{
    char folder[PATH_MAX];
    const bool prune = args->values[FLAG_PRUNE] != NULL;
    json_t *result = assay_result_new("cache", NULL), *items = json_array();
    for (size_t i = 0; i < assay_inventory_count(inventory); i++)
        if (assay_inventory_at(inventory, i)->chosen)
            json_array_append_new(items, item_json(assay_inventory_at(inventory, i)));
    uint64_t bytes;
    int status = -1;
    if (assay_result_merge(result, json_pack("{sb so}", "pruned", prune, "items", items), err) !=
            0 ||
        assay_cache_path(folder, "", err) != 0 ||
        assay_cache_sweep(&bytes, inventory, prune, err) != 0)
        goto done;
    folder[strlen(folder) - 1] = '\0';
    assay_result_set_text(result, "folder", folder);
    assay_result_set_count(result, "bytes", bytes);
    status = deliver(args, result, report, err);
done:
    json_decref(result);
    return status;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    char blobs[PATH_MAX];
    double days = 0;
    if (flag_real(&days, args, FLAG_OLDER_THAN, 0, 100000, err) != 0 ||
        check_result_paths(args, NULL, err) != 0 ||
        assay_cache_path(blobs, ASSAY_BLOBS_IN_CACHE, err) != 0)
        return -1;
    const int lock =
        args->values[FLAG_PRUNE] && assay_is_folder(blobs) ? assay_blobs_lock(true) : -1;
    struct assay_inventory inventory = {0};
    int status = -1;
    if (assay_cache_scan(&inventory, err) == 0 && choose(&inventory, args, days, err) == 0)
        status = sweep(&inventory, args, err);
    assay_inventory_free(&inventory);
    if (lock >= 0)
        close(lock);
    return status;
}

const struct command command_cache = {
    .name = "cache",
    .usage = "[KIND|NAME...] [--older-than DAYS] [--prune]",
    .summary = "List or prune cached downloads, baselines, sensitivities and evidence",
    .example = "downloads\n"
               "--older-than 30 --prune\n"
               "hf:HuggingFaceTB/SmolLM2-135M-Instruct baselines --prune",
    .flags = (const enum flag[]){FLAG_PRUNE, FLAG_OLDER_THAN, FLAG_END},
    .least_positionals = 0,
    .most_positionals = SIZE_MAX,
    .run = run,
};
