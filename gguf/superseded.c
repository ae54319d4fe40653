#include "gguf/superseded.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/progress.h"
#include "base/replacing.h"
#include "gguf/reader.h"

static int is_named_as_part(const struct dirent *entry)
{
    struct assay_part_name name;
    return assay_parse_part_path(&name, entry->d_name);
}

static int add_to_listing(json_t *listing, const char *file)
{
    char prefix[NAME_MAX + 1];
    struct assay_part_name name = {0};
    assay_parse_part_path(&name, file);
    snprintf(prefix, sizeof prefix, "%.*s", (int)name.prefix.size, file);
    if (!json_object_get(listing, prefix))
        json_object_set_new_nocheck(listing, prefix, json_array());
    return json_array_append_new(json_object_get(listing, prefix), json_string_nocheck(file));
}

/* The names of the parts in `folder`, by their prefix. In each list, first parts come first. A
 * folder that cannot be listed has none. */
static int list_parts(json_t **listing, const char *folder, struct assay_error *err)
{
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, is_named_as_part, alphasort);
    int status = 0;
    *listing = json_object();
    for (int i = 0; i < count; i++) {
        if (add_to_listing(*listing, entries[i]->d_name) != 0)
            status = assay_fail_machine(err, "out of memory");
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

/* `kept` has the files that the new parts replace, which an old name may be a link to or from. */
static void add_unless_kept(struct assay_parts *parts, const char *path,
                            const struct assay_file_set *inputs, const struct assay_file_set *kept)
{
    struct stat info;
    if (stat(path, &info) == 0 && S_ISREG(info.st_mode) && !assay_file_set_has(inputs, path) &&
        !assay_file_set_has(kept, path))
        assay_buffer_append(&parts->superseded, path, strlen(path) + 1);
}

int assay_superseded_find_among(struct assay_parts *parts, json_t **listing,
                                const struct assay_file_set *inputs, struct assay_error *err)
{
    const char *name = assay_base_name(parts->name);
    const int folder_size = (int)(name - parts->name);
    const bool has_ending = assay_ends_with(name, ".gguf");
    struct assay_file_set kept = {0};
    char path[PATH_MAX], prefix[PATH_MAX];
    const json_t *file;
    size_t index;
    int status = -1;
    if (assay_path(path, err, "%.*s.", folder_size, parts->name) != 0 ||
        (!*listing && list_parts(listing, path, err) != 0) ||
        assay_path(prefix, err, "%.*s", (int)(strlen(name) - (has_ending ? strlen(".gguf") : 0)),
                   name) != 0)
        goto done;
    for (size_t i = 0; i < parts->count; i++)
        if (assay_file_set_add(&kept, parts->items[i].path, err) != 0)
            goto done;

    parts->superseded.size = 0;
    if (has_ending) /* a whole file only if it is the very one that was named */
        add_unless_kept(parts, parts->name, inputs, &kept);
    json_array_foreach (json_object_get(*listing, prefix), index, file) {
        if (assay_path(path, err, "%.*s%s", folder_size, parts->name, json_string_value(file)) != 0)
            goto done;
        add_unless_kept(parts, path, inputs, &kept);
    }
    status = assay_buffer_check(&parts->superseded, err);
done:
    assay_file_set_free(&kept);
    return status;
}

int assay_superseded_find(struct assay_parts *parts, struct assay_error *err)
{
    struct assay_file_set inputs = {0};
    json_t *listing = NULL;
    int status = assay_file_set_add_all(&inputs, &parts->source->files, err);
    if (status == 0)
        status = assay_superseded_find_among(parts, &listing, &inputs, err);
    json_decref(listing);
    assay_file_set_free(&inputs);
    return status;
}

int assay_superseded_check(const struct assay_parts *parts, bool replace, struct assay_error *err)
{
    for (const char *path = NULL; assay_next_word(&path, &parts->superseded);) {
        if (!replace)
            return assay_fail(err,
                              "%s exists, a model of this name in another number of parts; --force "
                              "replaces it",
                              path);
        if (assay_protect_downloads(path, err) != 0)
            return -1;
    }
    return 0;
}

/* A link goes, and what it leads to stays. */
int assay_superseded_remove(const struct assay_parts *parts, struct assay_error *err)
{
    size_t count = 0;
    for (const char *path = NULL; assay_next_word(&path, &parts->superseded); count++)
        if (unlink(path) != 0 && errno != ENOENT)
            return assay_fail_errno(err, "%s is written, but the old %s cannot be removed",
                                    parts->items[0].path, path);
    if (count)
        assay_note("removed the old model's %zu file(s), from %s on", count,
                   parts->superseded.data);
    return 0;
}
