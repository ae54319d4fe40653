#include "hub/hf_cache.h"

#include <fnmatch.h>
#include <string.h>

#include "base/folder.h"

bool assay_hf_home_path(char out[PATH_MAX], const char *name)
{
    static const char *const roots[][2] = {
        {"HF_HOME", ""}, {"XDG_CACHE_HOME", "/huggingface"}, {"HOME", "/.cache/huggingface"}};
    char root[PATH_MAX];
    struct assay_error ignored;
    for (size_t i = 0; i < ASSAY_COUNT(roots); i++)
        if (assay_path_setting(root, roots[i][0]))
            return assay_path(out, &ignored, "%s%s/%s", root, roots[i][1], name) == 0;
    return false;
}

bool assay_hf_cache_find(char out[PATH_MAX], const char *repo, const char *kind, const char *name)
{
    char cache[PATH_MAX];
    struct assay_error ignored;
    if (!assay_path_setting(cache, "HF_HUB_CACHE") &&
        !assay_path_setting(cache, "HUGGINGFACE_HUB_CACHE") && !assay_hf_home_path(cache, "hub"))
        return false;
    const int owner = (int)strcspn(repo, "/");
    return assay_path(out, &ignored, "%s/models--%.*s--%s/%s/%s", cache, owner, repo,
                      repo + owner + 1, kind, name) == 0 &&
           assay_exists(out);
}

bool assay_hf_snapshot_open(struct assay_hf_snapshot *snapshot, const char *folder)
{
    char path[PATH_MAX];
    struct assay_error ignored;
    *snapshot = (struct assay_hf_snapshot){0};
    if (!realpath(folder, snapshot->folder))
        return false;
    const char *commit = assay_base_name(snapshot->folder);
    if (assay_path(path, &ignored, "%.*s", (int)(commit - snapshot->folder), snapshot->folder) !=
            0 ||
        fnmatch("*/models--*/snapshots/", path, 0) != 0 ||
        assay_path(snapshot->absences, &ignored, "%s/../../.no_exist/%s", folder, commit) != 0)
        return false;
    json_t *tree = NULL;
    if (assay_path(path, &ignored, "%s/../../trees/%s.json", folder, commit) == 0)
        assay_json_load_path(&tree, path, &ignored);
    json_t *files = json_object_get(tree, "files");
    if (assay_json_real(tree, "format_version") == 1 && json_is_object(files))
        snapshot->listing = json_incref(files);
    json_decref(tree);
    return true;
}

static bool holds(const char *folder, const char *name, bool (*test)(const char *path))
{
    char path[PATH_MAX];
    struct assay_error ignored;
    return assay_path(path, &ignored, "%s/%s", folder, name) == 0 && test(path);
}

enum assay_file_state assay_hf_snapshot_has(const struct assay_hf_snapshot *snapshot,
                                            const char *name)
{
    if (holds(snapshot->folder, name, assay_exists))
        return ASSAY_FILE_PRESENT;
    if (holds(snapshot->folder, name, assay_is_symlink) || json_object_get(snapshot->listing, name))
        return ASSAY_FILE_MISSING;
    /* Nothing needs .gitattributes, so it comes only with a download of everything. */
    if (snapshot->listing || holds(snapshot->absences, name, assay_exists) ||
        holds(snapshot->folder, ".gitattributes", assay_exists))
        return ASSAY_FILE_ABSENT;
    return ASSAY_FILE_UNKNOWN;
}

void assay_hf_snapshot_close(struct assay_hf_snapshot *snapshot)
{
    json_decref(snapshot->listing);
    snapshot->listing = NULL;
}
