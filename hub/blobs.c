#include "hub/blobs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/folder.h"
#include "base/progress.h"

int assay_blob_path(char out[PATH_MAX], const char *digest, struct assay_error *err)
{
    char name[PATH_MAX];
    if (assay_path(name, err, ASSAY_BLOBS_IN_CACHE "/%s", digest) != 0)
        return -1;
    return assay_cache_path(out, name, err);
}

int assay_blobs_lock(bool exclusive)
{
    char path[PATH_MAX];
    struct assay_error ignored;
    if (assay_blob_path(path, ".lock", &ignored) != 0 || assay_make_parent(path, &ignored) != 0)
        return -1;
    const int fd = open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0666),
              mode = exclusive ? LOCK_EX : LOCK_SH;
    if (fd >= 0 && flock(fd, mode | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        assay_note("waiting for %s to finish",
                   exclusive ? "a download" : "the pruning of the cache");
        flock(fd, mode);
    }
    return fd;
}

/* For temporary names: processes of several hosts may share the cache. */
static uint64_t unique_number(void)
{
    uint64_t number;
    if (getrandom(&number, sizeof number, 0) != sizeof number)
        return (uint64_t)getpid();
    return number;
}

int assay_blob_download(char digest[80], const struct assay_download *download,
                        struct assay_error *err)
{
    char name[64], path[PATH_MAX], blob[PATH_MAX];
    if (download->digest) {
        snprintf(digest, 80, "%s", download->digest);
        if (assay_blob_path(blob, digest, err) != 0)
            return -1;
        return assay_download(blob, download, err);
    }
    snprintf(name, sizeof name, ASSAY_UNHASHED_START "%016" PRIx64, unique_number());
    if (assay_blob_path(path, name, err) != 0 || assay_download(path, download, err) != 0 ||
        assay_sha256(digest, path, err) != 0 || assay_blob_path(blob, digest, err) != 0)
        return -1;
    if (rename(path, blob) != 0)
        return assay_fail_errno(err, "cannot write %s", blob);
    return 0;
}

bool assay_blob_adopt(const char *digest, const char *file, bool is_foreign)
{
    char blob[PATH_MAX], target[PATH_MAX];
    struct assay_error ignored;
    if (assay_blob_path(blob, digest, &ignored) != 0)
        return false;
    if (assay_exists(blob) || assay_is_symlink(blob)) {
        if (assay_same_file(blob, file) || assay_verify_digest(blob, digest, &ignored) == 0)
            return true;
        unlink(blob);
    }
    if (is_foreign)
        return realpath(file, target) && (symlink(target, blob) == 0 || errno == EEXIST);
    return linkat(AT_FDCWD, file, AT_FDCWD, blob, AT_SYMLINK_FOLLOW) == 0 || errno == EEXIST;
}

/* Relative, so that the cache can move, unless a link on the way leads out of the cache. */
static int link_target(char target[PATH_MAX], const char *path, const char *digest,
                       struct assay_error *err)
{
    char blobs[PATH_MAX], real_blobs[PATH_MAX], folder[PATH_MAX], real_folder[PATH_MAX];
    if (assay_cache_path(blobs, ASSAY_BLOBS_IN_CACHE, err) != 0 ||
        assay_path(folder, err, "%.*s", (int)(assay_base_name(path) - path), path) != 0)
        return -1;
    if (!realpath(blobs, real_blobs) || !realpath(folder, real_folder))
        return assay_fail_errno(err, "cannot write %s", path);
    const char *last = assay_base_name(real_blobs);
    const size_t shared = (size_t)(last - real_blobs);
    if (strncmp(real_folder, real_blobs, shared) != 0)
        return assay_path(target, err, "%s/%s", real_blobs, digest);
    struct assay_buffer up = {0};
    for (const char *at = real_folder + shared - 1; at; at = strchr(at + 1, '/'))
        assay_buffer_puts(&up, "../");
    int status = assay_buffer_check(&up, err);
    if (status == 0)
        status = assay_path(target, err, "%s%s/%s", up.data, last, digest);
    assay_buffer_free(&up);
    return status;
}

int assay_blob_link(const char *path, const char *digest, struct assay_error *err)
{
    char linked[80], blob[PATH_MAX], target[PATH_MAX], aside[PATH_MAX];
    if (assay_blob_path(blob, digest, err) != 0)
        return -1;
    if (assay_blob_of_link(linked, path) && assay_same_file(path, blob))
        return 0;
    if (assay_make_parent(path, err) != 0 || link_target(target, path, digest, err) != 0 ||
        assay_path(aside, err, "%s.%016" PRIx64, path, unique_number()) != 0)
        return -1;
    if (symlink(target, aside) != 0) {
        /* A file system without links holds a copy for each revision. */
        if ((errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS) && rename(blob, path) == 0)
            return 0;
        return assay_fail_errno(err, "cannot write %s", path);
    }
    if (rename(aside, path) == 0)
        return 0;
    assay_fail_errno(err, "cannot write %s", path);
    unlink(aside);
    return -1;
}

bool assay_blob_of_link(char digest[80], const char *path)
{
    char target[PATH_MAX], blobs[PATH_MAX], folder[PATH_MAX];
    struct assay_error ignored;
    const ssize_t size = readlink(path, target, sizeof target - 1);
    if (size < 0)
        return false;
    target[size] = '\0';
    const char *name = assay_base_name(target);
    const int start = *target == '/' ? 0 : (int)(assay_base_name(path) - path);
    if (!assay_is_digest(name) || assay_cache_path(blobs, ASSAY_BLOBS_IN_CACHE, &ignored) != 0 ||
        assay_path(folder, &ignored, "%.*s%.*s", start, path, (int)(name - target), target) != 0 ||
        !assay_same_file(folder, blobs))
        return false;
    snprintf(digest, 80, "%.64s", name);
    return true;
}
