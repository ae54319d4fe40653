#include "run/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/output.h"
#include "base/progress.h"
#include "eval/results.h"

int assay_folder_locate(struct assay_folder *folder, const char *path, bool replace,
                        struct assay_error *err)
{
    size_t size = strlen(path);
    while (size > 1 && path[size - 1] == '/')
        size--;
    folder->replace = replace;
    if (assay_path(folder->path, err, "%.*s", (int)size, path) != 0 ||
        assay_path(folder->state, err, "%s/.assay", folder->path) != 0)
        return -1;
    return assay_path(folder->staging, err, "%s/staging", folder->state);
}

void assay_folder_close(struct assay_folder *folder)
{
    for (size_t i = 0; i < folder->locks.size / sizeof(int); i++)
        close(((const int *)folder->locks.data)[i]);
    assay_buffer_free(&folder->locks);
}

/* Makes the file if need be. Returns its descriptor, or -1. */
static int open_to_append(const struct assay_folder *folder, const char *name, const char *ending,
                          struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/%s%s", folder->state, name, ending) != 0)
        return -1;
    const int fd = open(path, O_CREAT | O_RDWR | O_APPEND | O_CLOEXEC, 0666);
    return fd < 0 ? assay_fail_errno(err, "cannot write %s", path) : fd;
}

int assay_folder_lock(struct assay_folder *folder, const char *name, bool shared,
                      struct assay_error *err)
{
    const int fd = open_to_append(folder, name, ".lock", err), kind = shared ? LOCK_SH : LOCK_EX;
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

static void remove_from(const char *directory, const char *ending)
{
    DIR *listing = opendir(directory);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (assay_ends_with(entry->d_name, ending))
            unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

void assay_folder_remove(const struct assay_folder *folder, const char *ending)
{
    remove_from(folder->state, ending);
}

void assay_folder_clear_staging(const struct assay_folder *folder)
{
    remove_from(folder->staging, "");
}

static void remove_state(const struct assay_folder *folder, const char *name, const char *ending)
{
    char path[PATH_MAX];
    struct assay_error ignored;
    if (assay_path(path, &ignored, "%s/%s%s", folder->state, name, ending) == 0)
        unlink(path);
}

/* Empty if there is no claim. */
static void read_claim(struct assay_buffer *sums, const struct assay_folder *folder,
                       const char *name)
{
    char path[PATH_MAX];
    struct assay_error ignored;
    if (assay_path(path, &ignored, "%s/%s.claim", folder->state, name) != 0 ||
        assay_read_file(sums, path, ASSAY_MAX_TYPED_BYTES, &ignored) != 0)
        sums->size = 0;
}

int assay_folder_check(const struct assay_folder *folder, const char *name, struct assay_error *err)
{
    char path[PATH_MAX], sum[65];
    struct assay_buffer sums = {0};
    if (assay_path(path, err, "%s/%s", folder->path, name) != 0)
        return -1;
    if (!folder->replace && assay_exists(path))
        read_claim(&sums, folder, name);
    int status = -1;
    if (assay_output_check(path, folder->replace || sums.size, err) != 0)
        goto done;
    if (sums.size) {
        if (assay_sha256(sum, path, err) != 0)
            goto done;
        if (!strstr(sums.data, sum)) {
            assay_fail(err, "%s is not as assay wrote it; move it away, or --force replaces it",
                       path);
            goto done;
        }
    }
    status = 0;
done:
    assay_buffer_free(&sums);
    return status;
}

int assay_folder_claim(const struct assay_folder *folder, const char *name, const char *sha256,
                       struct assay_error *err)
{
    struct assay_buffer sums = {0};
    read_claim(&sums, folder, name);
    const bool is_known = sums.size && strstr(sums.data, sha256);
    assay_buffer_free(&sums);
    if (is_known)
        return 0;
    const int fd = open_to_append(folder, name, ".claim", err);
    if (fd < 0)
        return -1;
    int status = 0;
    if (dprintf(fd, "%s\n", sha256) < 0)
        status = assay_fail_errno(err, "cannot write in %s", folder->state);
    close(fd);
    return status;
}

void assay_folder_disown(const struct assay_folder *folder, const char *name)
{
    remove_state(folder, name, ".claim");
}

int assay_folder_install(const struct assay_folder *folder, const char *name, const char *sha256,
                         struct assay_error *err)
{
    char from[PATH_MAX], to[PATH_MAX];
    struct stat old;
    if (assay_path(from, err, "%s/%s", folder->staging, name) != 0 ||
        assay_path(to, err, "%s/%s", folder->path, name) != 0 ||
        assay_folder_check(folder, name, err) != 0 ||
        assay_folder_claim(folder, name, sha256, err) != 0)
        return -1;
    if (stat(to, &old) == 0)
        chmod(from, old.st_mode & 0777); /* a private file stays private */
    return rename(from, to) == 0 ? 0 : assay_fail_errno(err, "cannot write %s", to);
}

int assay_folder_discard(const struct assay_folder *folder, const char *name,
                         struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/%s", folder->path, name) != 0 ||
        assay_folder_check(folder, name, err) != 0)
        return -1;
    if (unlink(path) != 0 && errno != ENOENT)
        return assay_fail_errno(err, "cannot remove %s", path);
    return 0;
}

int assay_folder_write(const struct assay_folder *folder, const char *name,
                       const struct assay_buffer *content, struct assay_error *err)
{
    char staged[PATH_MAX], sum[65];
    if (assay_path(staged, err, "%s/%s", folder->staging, name) != 0 ||
        assay_write_file(staged, content, true, err) != 0 || assay_sha256(sum, staged, err) != 0)
        return -1;
    return assay_folder_install(folder, name, sum, err);
}

int assay_folder_offer(const struct assay_folder *folder, const char *name,
                       const struct assay_buffer *content, struct assay_error *err)
{
    if (assay_folder_check(folder, name, err) == 0)
        return assay_folder_write(folder, name, content, err);
    if (err->status != ASSAY_BAD_INPUT)
        return -1;
    assay_note("%s/%s is not as assay wrote it, and is left alone; run --force replaces it",
               folder->path, name);
    return 0;
}

static int in_byte_order(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

int assay_folder_list(struct assay_buffer *names, const struct assay_folder *folder,
                      const char *ending, struct assay_error *err)
{
    struct dirent **entries;
    const int count = scandir(folder->state, &entries, NULL, in_byte_order);
    if (count < 0)
        return assay_fail_errno(err, "%s", folder->state);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (assay_ends_with(name, ending))
            assay_buffer_printf(names, "%.*s%c", (int)(strlen(name) - strlen(ending)), name, 0);
        free(entries[i]);
    }
    free((void *)entries);
    return assay_buffer_check(names, err);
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
        (!print || strcmp(assay_json_text(record, "fingerprint", "?"), print->text) == 0))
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
    if (print)
        assay_result_set_text(record, "fingerprint", print->text);
    if (assay_path(path, err, "%s/%s.record", folder->state, name) != 0)
        return -1;
    return assay_json_write(path, record, true, err);
}

void assay_folder_forget(const struct assay_folder *folder, const char *name)
{
    remove_state(folder, name, ".record");
}

int assay_add_part(json_t *record, const char *directory, const char *name, struct assay_error *err)
{
    char path[PATH_MAX], sum[65];
    if (assay_path(path, err, "%s/%s", directory, name) != 0 || assay_sha256(sum, path, err) != 0)
        return -1;
    if (!json_object_get(record, "parts"))
        json_object_set_new(record, "parts", json_array());
    if (json_array_append_new(json_object_get(record, "parts"),
                              json_pack("{ss ss}", "name", name, "sha256", sum)) != 0)
        return assay_fail_machine(err, "out of memory");
    return 0;
}

int assay_install_part(const struct assay_folder *folder, const json_t *part,
                       struct assay_error *err)
{
    return assay_folder_install(folder, assay_json_text(part, "name", ""),
                                assay_json_text(part, "sha256", ""), err);
}

bool assay_folder_find_part(char path[PATH_MAX], const struct assay_folder *folder,
                            const json_t *part)
{
    struct assay_error ignored;
    const char *name = assay_json_text(part, "name", "/");
    return !strpbrk(name, "/\n") && assay_path(path, &ignored, "%s/%s", folder->path, name) == 0 &&
           assay_exists(path);
}

bool assay_is_recipe(const json_t *part)
{
    return assay_ends_with(assay_json_text(part, "name", ""), ".recipe");
}

bool assay_folder_has_parts(const struct assay_folder *folder, const json_t *record)
{
    const json_t *part;
    size_t index;
    json_array_foreach (json_object_get(record, "parts"), index, part) {
        char path[PATH_MAX];
        struct assay_error ignored;
        if (!assay_is_recipe(part) &&
            (!assay_folder_find_part(path, folder, part) ||
             assay_verify_digest(path, assay_json_text(part, "sha256", ""), &ignored) != 0))
            return false;
    }
    return index > 0;
}
