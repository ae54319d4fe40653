#include "hub/revision.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/folder.h"
#include "base/output.h"
#include "hub/blobs.h"
#include "hub/hf_cache.h"

int assay_repo_path(char out[PATH_MAX], const char *repo, const char *kind, const char *name,
                    struct assay_error *err)
{
    char inner[PATH_MAX];
    if (assay_path(inner, err, "hub/%s/%s/%s", repo, kind, name) != 0)
        return -1;
    return assay_cache_path(out, inner, err);
}

static int record_path(char out[PATH_MAX], const char *repo, const char *commit,
                       struct assay_error *err)
{
    char name[PATH_MAX];
    if (assay_path(name, err, "%s.json", commit) != 0)
        return -1;
    return assay_repo_path(out, repo, "records", name, err);
}

bool assay_read_ref(char commit[256], const char *path)
{
    struct assay_buffer text = {0};
    struct assay_error ignored;
    commit[0] = '\0';
    if (assay_read_edited_file(&text, path, 1024, &ignored) == 0)
        snprintf(commit, 256, "%.*s", (int)strcspn(text.data, " \t\n"), text.data);
    assay_buffer_free(&text);
    return assay_is_inner_path(commit) && commit[0] != '.';
}

static bool follow_ref(char commit[256], const char *repo, const char *ref)
{
    char path[PATH_MAX];
    struct assay_error ignored;
    return assay_repo_path(path, repo, "refs", ref, &ignored) == 0 && assay_read_ref(commit, path);
}

bool assay_revision_find(char commit[256], const char *repo, const char *name)
{
    char path[PATH_MAX];
    struct assay_error ignored;
    if (follow_ref(commit, repo, name) ||
        (follow_ref(commit, repo, "main") && strcmp(commit, name) == 0))
        return true;
    snprintf(commit, 256, "%s", name);
    return record_path(path, repo, name, &ignored) == 0 && assay_exists(path);
}

int assay_revision_open(struct assay_revision *revision, const char *repo, const char *commit,
                        struct assay_error *err)
{
    char path[PATH_MAX];
    *revision = (struct assay_revision){.files = json_object()};
    snprintf(revision->repo, sizeof revision->repo, "%s", repo);
    snprintf(revision->commit, sizeof revision->commit, "%s", commit);
    if (!revision->files)
        return assay_fail_machine(err, "out of memory");
    if (assay_repo_path(revision->folder, repo, "snapshots", commit, err) != 0 ||
        record_path(path, repo, commit, err) != 0)
        return -1;
    json_t *record, *file;
    const char *name;
    struct assay_error ignored; /* a damaged record is made again */
    assay_json_load_path(&record, path, &ignored);
    json_object_foreach (json_object_get(record, "files"), name, file)
        if (assay_is_inner_path(name) && assay_is_digest(assay_json_text(file, "digest", "")))
            json_object_set(revision->files, name, file);
    revision->recorded = json_object_size(revision->files) > 0;
    json_decref(record);
    return 0;
}

void assay_revision_close(struct assay_revision *revision)
{
    json_decref(revision->files);
    revision->files = NULL;
}

const char *assay_revision_digest(const struct assay_revision *revision, const char *name)
{
    return assay_json_text(json_object_get(revision->files, name), "digest", NULL);
}

/* What the record would say of the file now. No write leaves its time of change as it was. NULL if
 * it is gone. */
static json_t *describe(const char *path, const char *digest)
{
    char times[96];
    struct stat info;
    if (stat(path, &info) != 0)
        return NULL;
    snprintf(times, sizeof times, "%lld.%09ld %lld.%09ld", (long long)info.st_mtim.tv_sec,
             info.st_mtim.tv_nsec, (long long)info.st_ctim.tv_sec, info.st_ctim.tv_nsec);
    return json_pack("{ss sI ss}", "digest", digest, "size", (json_int_t)info.st_size, "times",
                     times);
}

static bool is_unchanged(const struct assay_revision *revision, const char *name, const char *path,
                         const char *digest)
{
    json_t *now = describe(path, digest);
    const bool same = json_equal(now, json_object_get(revision->files, name));
    json_decref(now);
    return same;
}

static int record_file(struct assay_revision *revision, const char *name, const char *path,
                       const char *digest, struct assay_error *err)
{
    revision->recorded = false;
    if (json_object_set_new(revision->files, name, describe(path, digest)) != 0)
        return assay_fail_machine(err, "%s cannot be recorded", path);
    return 0;
}

static bool is_valid(const char *path, const char *digest)
{
    struct assay_error ignored;
    return assay_verify_digest(path, digest, &ignored) == 0;
}

/* Turns a sound file of a snapshot into a link to its blob. It stays as it is if that fails. */
static bool move_to_blobs(const char *path, const char *digest)
{
    struct assay_error ignored;
    return assay_blob_adopt(digest, path, assay_is_symlink(path)) &&
           assay_blob_link(path, digest, &ignored) == 0;
}

/* Looks among the files that other snapshots still hold themselves. */
static bool take_from_snapshots(const struct assay_revision *revision, const char *name,
                                const char *digest)
{
    char folder[PATH_MAX], path[PATH_MAX], linked[80];
    struct assay_buffer commits = {0};
    struct assay_error ignored;
    bool found = false;
    if (assay_repo_path(folder, revision->repo, "snapshots", "", &ignored) == 0)
        assay_list_folder(&commits, folder, &ignored);
    for (const char *commit = NULL; !found && assay_next_word(&commit, &commits);)
        found = strcmp(commit, revision->commit) != 0 &&
                assay_path(path, &ignored, "%s%s/%s", folder, commit, name) == 0 &&
                !assay_blob_of_link(linked, path) && is_valid(path, digest) &&
                move_to_blobs(path, digest);
    assay_buffer_free(&commits);
    return found;
}

static bool take_from_hf_cache(const struct assay_revision *revision, const char *name,
                               const char *digest)
{
    char theirs[PATH_MAX], inner[PATH_MAX];
    struct assay_error ignored;
    if (!assay_hf_cache_find(theirs, revision->repo, "blobs", digest) &&
        (assay_path(inner, &ignored, "%s/%s", revision->commit, name) != 0 ||
         !assay_hf_cache_find(theirs, revision->repo, "snapshots", inner)))
        return false;
    return is_valid(theirs, digest) && assay_blob_adopt(digest, theirs, true);
}

/* Lets the download go on from what version 0.1.0 left in the snapshot. */
static void take_partial(const char *path, const char *blob)
{
    char from[PATH_MAX], to[PATH_MAX];
    struct assay_error ignored;
    if (assay_path(from, &ignored, "%s" ASSAY_DOWNLOAD_ENDING, path) == 0 &&
        assay_path(to, &ignored, "%s" ASSAY_DOWNLOAD_ENDING, blob) == 0 && !assay_exists(to))
        rename(from, to);
}

bool assay_revision_restore(struct assay_revision *revision, const char *name, const char *digest)
{
    char path[PATH_MAX], blob[PATH_MAX], linked[80] = "";
    struct assay_error ignored;
    if (assay_path(path, &ignored, "%s/%s", revision->folder, name) != 0 ||
        assay_blob_path(blob, digest, &ignored) != 0)
        return false;
    if (is_unchanged(revision, name, path, digest))
        return true;
    if (!assay_blob_of_link(linked, path) && is_valid(path, digest)) {
        move_to_blobs(path, digest);
        return record_file(revision, name, path, digest, &ignored) == 0;
    }
    if (is_valid(blob, digest) || take_from_snapshots(revision, name, digest) ||
        take_from_hf_cache(revision, name, digest))
        return assay_revision_add(revision, name, digest, &ignored) == 0;
    take_partial(path, blob);
    return false;
}

int assay_revision_add(struct assay_revision *revision, const char *name, const char *digest,
                       struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/%s", revision->folder, name) != 0 ||
        assay_blob_link(path, digest, err) != 0)
        return -1;
    return record_file(revision, name, path, digest, err);
}

void assay_revision_drop(struct assay_revision *revision, const char *name)
{
    char path[PATH_MAX], linked[80];
    struct assay_error ignored;
    const bool was_recorded = json_object_del(revision->files, name) == 0;
    if (was_recorded)
        revision->recorded = false;
    if (assay_path(path, &ignored, "%s/%s", revision->folder, name) == 0 &&
        (was_recorded || assay_blob_of_link(linked, path)))
        unlink(path);
}

static int write_record(const struct assay_revision *revision, const char *path,
                        struct assay_error *err)
{
    if (assay_make_parent(path, err) != 0)
        return -1;
    json_t *record = json_pack("{sO}", "files", revision->files);
    const int status = assay_json_write(path, record, true, err);
    json_decref(record);
    return status;
}

static int write_ref(const char *path, const char *commit, struct assay_error *err)
{
    if (assay_make_parent(path, err) != 0)
        return -1;
    struct assay_buffer text = {0};
    assay_buffer_printf(&text, "%s\n", commit);
    const int status = assay_write_file(path, &text, true, err);
    assay_buffer_free(&text);
    return status;
}

int assay_revision_finish(struct assay_revision *revision, const char *ref, struct assay_error *err)
{
    char record[PATH_MAX], path[PATH_MAX], known[256];
    if (record_path(record, revision->repo, revision->commit, err) != 0 ||
        assay_repo_path(path, revision->repo, "refs", ref, err) != 0)
        return -1;
    if (!revision->recorded && json_object_size(revision->files) &&
        write_record(revision, record, err) != 0)
        return -1;
    revision->recorded = true;
    utimensat(AT_FDCWD, record, NULL, 0);
    if (!assay_read_ref(known, path) || strcmp(known, revision->commit) != 0)
        return write_ref(path, revision->commit, err);
    utimensat(AT_FDCWD, path, NULL, 0);
    return 0;
}
