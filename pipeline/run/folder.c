#include "pipeline/run/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/output.h"
#include "base/progress.h"
#include "eval/results.h"

int assay_folder_open(struct assay_folder *folder, const char *path, bool replace,
                      struct assay_error *err)
{
    size_t size = strlen(path);
    while (size > 1 && path[size - 1] == '/')
        size--;
    folder->replace = replace;
    if (assay_path(folder->path, err, "%.*s", (int)size, path) != 0 ||
        assay_path(folder->state, err, "%s/.assay", folder->path) != 0)
        return -1;
    return assay_make_folder(folder->state, err);
}

void assay_folder_close(struct assay_folder *folder)
{
    for (size_t i = 0; i < folder->locks.size / sizeof(int); i++)
        close(((const int *)folder->locks.data)[i]);
    assay_buffer_free(&folder->locks);
}

/* An empty file. Returns its descriptor, or -1. */
static int touch(const struct assay_folder *folder, const char *name, const char *ending,
                 struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/%s%s", folder->state, name, ending) != 0)
        return -1;
    const int fd = open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0666);
    return fd < 0 ? assay_fail_errno(err, "cannot write %s", path) : fd;
}

int assay_folder_lock(struct assay_folder *folder, const char *name, bool shared,
                      struct assay_error *err)
{
    const int fd = touch(folder, name, ".lock", err), kind = shared ? LOCK_SH : LOCK_EX;
    if (fd < 0)
        return -1;
    assay_buffer_append(&folder->locks, &fd, sizeof fd);
    if (flock(fd, kind | LOCK_NB) == 0)
        return 0;
    if (errno != EWOULDBLOCK) {
        assay_note("%s cannot be locked (%s), so start no other run in it", folder->path,
                   strerror(errno));
        return 0;
    }
    assay_note("waiting for another run in %s", folder->path);
    return flock(fd, kind) == 0 ? 0 : assay_fail_errno(err, "cannot lock %s", folder->path);
}

void assay_folder_remove(const struct assay_folder *folder, const char *ending)
{
    DIR *listing = opendir(folder->state);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (assay_ends_with(entry->d_name, ending))
            unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

int assay_folder_check(const struct assay_folder *folder, const char *name, struct assay_error *err)
{
    char path[PATH_MAX], claim[PATH_MAX];
    if (assay_path(path, err, "%s/%s", folder->path, name) != 0 ||
        assay_path(claim, err, "%s/%s.claim", folder->state, name) != 0)
        return -1;
    return assay_output_check(path, folder->replace || assay_exists(claim), err);
}

int assay_folder_claim(const struct assay_folder *folder, const char *name, struct assay_error *err)
{
    const int fd =
        assay_folder_check(folder, name, err) == 0 ? touch(folder, name, ".claim", err) : -1;
    return fd < 0 ? -1 : close(fd);
}

json_t *assay_folder_recall(const struct assay_folder *folder, const char *name,
                            const struct assay_fingerprint *print)
{
    char path[PATH_MAX];
    struct assay_error ignored;
    json_t *record = NULL;
    if (assay_path(path, &ignored, "%s/%s.record", folder->state, name) == 0 &&
        assay_json_load_path(&record, path, &ignored) == 0 &&
        assay_json_real(record, "schema") == 1 &&
        strcmp(assay_json_text(record, "fingerprint", "?"), print->text) == 0)
        return record;
    json_decref(record);
    return NULL;
}

int assay_folder_remember(const struct assay_folder *folder, const char *name,
                          const struct assay_fingerprint *print, json_t *record,
                          struct assay_error *err)
{
    char path[PATH_MAX];
    assay_result_set_count(record, "schema", 1);
    assay_result_set_text(record, "fingerprint", print->text);
    return assay_path(path, err, "%s/%s.record", folder->state, name) != 0
               ? -1
               : assay_json_write(path, record, true, err);
}

int assay_folder_add_part(json_t *record, const struct assay_folder *folder, const char *name,
                          struct assay_error *err)
{
    char path[PATH_MAX], sum[65];
    if (assay_path(path, err, "%s/%s", folder->path, name) != 0 ||
        assay_sha256(sum, path, err) != 0)
        return -1;
    if (!json_object_get(record, "parts"))
        json_object_set_new(record, "parts", json_array());
    if (json_array_append_new(json_object_get(record, "parts"),
                              json_pack("{ss ss}", "name", name, "sha256", sum)) != 0)
        return assay_fail_machine(err, "out of memory");
    return 0;
}

bool assay_folder_has_parts(const struct assay_folder *folder, const json_t *record)
{
    const json_t *parts = json_object_get(record, "parts"), *part;
    size_t index;
    json_array_foreach (parts, index, part) {
        char path[PATH_MAX];
        struct assay_error ignored;
        const char *name = assay_json_text(part, "name", "/");
        if (strpbrk(name, "/\n") || assay_path(path, &ignored, "%s/%s", folder->path, name) != 0 ||
            !assay_exists(path))
            return false;
        if (assay_verify_digest(path, assay_json_text(part, "sha256", ""), &ignored) != 0) {
            assay_note("%s has changed since it was made, and no longer counts", path);
            return false;
        }
    }
    return index > 0;
}

/* The record has the fingerprints of the last two versions, since the second may never be written.
 */
int assay_folder_offer(const struct assay_folder *folder, const char *name,
                       const struct assay_buffer *content, struct assay_error *err)
{
    const struct assay_fingerprint always = {0};
    struct assay_fingerprint there = {0}, offered = {0};
    struct assay_buffer found = {0};
    char path[PATH_MAX];
    if (assay_buffer_check(content, err) != 0 ||
        assay_path(path, err, "%s/%s", folder->path, name) != 0)
        return -1;
    if (assay_read_file(&found, path, ASSAY_MAX_TYPED_BYTES, err) == 0)
        assay_fingerprint_add(&there, found.data, found.size);
    assay_fingerprint_add(&offered, content->data, content->size);
    assay_buffer_free(&found);

    json_t *record = assay_folder_recall(folder, name, &always);
    const bool ours = assay_listed(
        there.text, (const char *const[]){offered.text, assay_json_text(record, "earlier", "?"),
                                          assay_json_text(record, "latest", "?"), NULL});
    json_decref(record);
    if (!ours && !folder->replace && assay_exists(path)) {
        assay_note("%s is not as assay wrote it, and is left alone; --force replaces it", path);
        return 0;
    }
    record = json_pack("{ss ss}", "earlier", there.text, "latest", offered.text);
    const int status = assay_folder_remember(folder, name, &always, record, err);
    json_decref(record);
    return status != 0 ? -1 : assay_write_file(path, content, true, err);
}
