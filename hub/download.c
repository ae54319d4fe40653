#include "hub/download.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/progress.h"

struct partial {
    char path[PATH_MAX];
    int fd;
    uint64_t size;
    const struct assay_download *download;
    struct assay_progress progress;
};

static int receive(void *context, uint64_t offset, const void *bytes, size_t size,
                   struct assay_error *err)
{
    struct partial *partial = context;
    int64_t expected = partial->download->size;
    if (expected >= 0 && offset + size > (uint64_t)expected)
        return assay_fail_machine(err, "the server sends more than the expected %" PRId64 " bytes",
                                  expected);
    if (offset != partial->size && ftruncate(partial->fd, (off_t)offset) != 0)
        return assay_fail_errno(err, "cannot write %s", partial->path);
    for (size_t done = 0; done < size;) {
        ssize_t put = write(partial->fd, (const char *)bytes + done, size - done);
        if (put < 0)
            return assay_fail_errno(err, "cannot write %s", partial->path);
        done += (size_t)put;
    }
    assay_progress_add(&partial->progress, (double)(offset + size) - (double)partial->size);
    partial->size = offset + size;
    return assay_check_cancel(err);
}

static int fetch_rest(struct partial *partial, struct assay_error *err)
{
    const struct assay_download *download = partial->download;
    if ((int64_t)partial->size == download->size)
        return 0;
    const struct assay_http_request request = {
        .path = download->address,
        .offset = partial->size,
        .size = download->size < 0 ? 0 : (uint64_t)download->size,
        .receive = receive,
        .context = partial};
    struct assay_reply reply;
    assay_progress_start(&partial->progress, (double)download->size - (double)partial->size,
                         "downloading %s", download->name);
    const int status = assay_http(&reply, download->client, &request, err);
    assay_progress_end(&partial->progress);
    return status;
}

static int verify(const struct partial *partial, struct assay_error *err)
{
    const struct assay_download *download = partial->download;
    if (download->size >= 0 && (int64_t)partial->size != download->size)
        return assay_fail_machine(err, "%s: got %" PRIu64 " bytes, but expected %" PRId64,
                                  download->name, partial->size, download->size);
    if (download->digest && assay_verify_digest(partial->path, download->digest, err) != 0)
        return assay_fail_in(err, download->name);
    return 0;
}

static int start_over(struct partial *partial, struct assay_error *err)
{
    partial->size = 0;
    if (ftruncate(partial->fd, 0) != 0)
        return assay_fail_errno(err, "%s", partial->path);
    return 0;
}

static int complete(struct partial *partial, const char *path, struct assay_error *err)
{
    const struct assay_download *download = partial->download;
    partial->size = (uint64_t)lseek(partial->fd, 0, SEEK_END);
    /* Earlier bytes are only trusted when a digest will vouch for them. */
    if ((!download->digest || (int64_t)partial->size > download->size) &&
        start_over(partial, err) != 0)
        return -1;
    for (bool resumed = partial->size > 0;; resumed = false) {
        if (fetch_rest(partial, err) != 0)
            return -1;
        if (verify(partial, err) == 0)
            break;
        if (start_over(partial, err) != 0 || !resumed)
            return -1;
    }
    if (fdatasync(partial->fd) != 0 || rename(partial->path, path) != 0)
        return assay_fail_errno(err, "cannot write %s", path);
    return 0;
}

/* The process that held the lock before may have renamed or removed the file. */
static int open_locked(struct partial *partial, struct assay_error *err)
{
    for (;;) {
        struct stat held, named;
        partial->fd = open(partial->path, O_CREAT | O_WRONLY | O_APPEND | O_CLOEXEC, 0666);
        if (partial->fd < 0)
            return assay_fail_errno(err, "cannot write %s", partial->path);
        flock(partial->fd, LOCK_EX);
        if (fstat(partial->fd, &held) != 0 ||
            (stat(partial->path, &named) == 0 && held.st_ino == named.st_ino))
            return 0;
        close(partial->fd);
    }
}

static bool is_downloaded(const char *path, const struct assay_download *download)
{
    struct assay_error ignored;
    if (download->digest)
        return assay_verify_digest(path, download->digest, &ignored) == 0;
    return assay_exists(path);
}

int assay_download(const char *path, const struct assay_download *download, struct assay_error *err)
{
    struct partial partial = {.download = download};
    if (assay_make_parent(path, err) != 0 ||
        assay_path(partial.path, err, "%s" ASSAY_DOWNLOAD_ENDING, path) != 0 ||
        open_locked(&partial, err) != 0)
        return -1;
    int status = 0;
    if (is_downloaded(path, download)) {
        unlink(partial.path); /* another process has fetched it */
    } else {
        status = complete(&partial, path, err);
        if (status != 0 && (partial.size == 0 || !download->digest))
            unlink(partial.path);
    }
    close(partial.fd);
    return status;
}
