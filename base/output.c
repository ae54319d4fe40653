#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/text.h"

struct assay_output {
    int fd;
    bool replace;
    char path[PATH_MAX];
    char aside[PATH_MAX]; /* the temporary name, while the file has one */
    struct assay_output *volatile next;
};

static struct assay_output *volatile open_outputs;

static int folder_of(char out[PATH_MAX], const char *path, struct assay_error *err)
{
    return assay_path(out, err, "%.*s.", (int)(assay_base_name(path) - path), path);
}

bool assay_is_stream(const char *path)
{
    struct stat info;
    return strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0 ||
           (stat(path, &info) == 0 && !S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode));
}

int assay_output_check(const char *path, bool replace, struct assay_error *err)
{
    char folder[PATH_MAX];
    struct stat info;
    if (assay_is_stream(path))
        return 0;
    if (!*assay_base_name(path) || assay_is_folder(path))
        return assay_fail(err, "cannot write '%s': give the name of a file, not a folder", path);
    if (!replace && lstat(path, &info) == 0)
        return assay_fail(err, "%s exists; --force replaces it", path);
    if (folder_of(folder, path, err) != 0)
        return -1;
    return access(folder, W_OK) == 0 ? 0 : assay_fail_errno(err, "cannot write %s", path);
}

/* Every writer of a file has the same temporary name, and holds a lock on what is under it. */
static int aside_of(char out[PATH_MAX], const char *path, struct assay_error *err)
{
    const char *name = assay_base_name(path);
    return assay_path(out, err, "%.*s.%.200s" ASSAY_PARTIAL_ENDING, (int)(name - path), path, name);
}

static bool lock_if_named(int fd, const char *path)
{
    struct stat held, named;
    flock(fd, LOCK_EX);
    return fstat(fd, &held) == 0 && stat(path, &named) == 0 && held.st_ino == named.st_ino;
}

/* Waits for a writer that lives, and removes what a dead one left. */
static int clear_aside(const char *aside)
{
    const int fd = open(aside, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? 0 : -1;
    const int status = lock_if_named(fd, aside) ? unlink(aside) : 0;
    close(fd);
    return status;
}

static int create(struct assay_output *output, struct assay_error *err)
{
    char folder[PATH_MAX], aside[PATH_MAX];
    if (folder_of(folder, output->path, err) != 0 || aside_of(aside, output->path, err) != 0)
        return -1;
    if (assay_exists("/proc/self/fd"))
        output->fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (output->fd >= 0) {
        clear_aside(aside);
        return 0;
    }
    do {
        if (output->fd >= 0)
            close(output->fd);
        output->fd = clear_aside(aside) == 0
                         ? open(aside, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666)
                         : -1;
        if (output->fd < 0 && errno != EEXIST)
            return assay_fail_errno(err, "cannot write %s", output->path);
    } while (output->fd < 0 || !lock_if_named(output->fd, aside));
    memcpy(output->aside, aside, sizeof aside);
    return 0;
}

struct assay_output *assay_output_open(const char *path, bool replace, struct assay_error *err)
{
    if (assay_is_stream(path)) {
        assay_fail(err, "cannot write '%s': this output must be a regular file", path);
        return NULL;
    }
    if (assay_output_check(path, replace, err) != 0)
        return NULL;
    struct assay_output *output = assay_alloc(1, sizeof *output, err);
    if (!output)
        return NULL;
    output->fd = -1;
    output->replace = replace;
    output->next = open_outputs;
    open_outputs = output;
    if (assay_path(output->path, err, "%s", path) != 0 || create(output, err) != 0) {
        assay_output_close(output);
        return NULL;
    }
    return output;
}

static int check_room(const struct statvfs *disk, const char *path, uint64_t size,
                      struct assay_error *err)
{
    char wanted[32], left[32];
    if (!disk->f_blocks || size <= disk->f_bavail * disk->f_frsize)
        return 0;
    return assay_fail_machine(
        err, "cannot write %s: %s; it takes %s and the disk has %s left", path, strerror(ENOSPC),
        assay_format_bytes(wanted, (double)size),
        assay_format_bytes(left, (double)disk->f_bavail * (double)disk->f_frsize));
}

int assay_output_room(const struct assay_output *output, uint64_t size, struct assay_error *err)
{
    struct statvfs disk;
    return fstatvfs(output->fd, &disk) == 0 ? check_room(&disk, output->path, size, err) : 0;
}

int assay_require_room(const char *folder, uint64_t size, struct assay_error *err)
{
    struct statvfs disk;
    return statvfs(folder, &disk) == 0 ? check_room(&disk, folder, size, err) : 0;
}

int assay_output_resize(struct assay_output *output, uint64_t size, struct assay_error *err)
{
    if (ftruncate(output->fd, (off_t)size) != 0)
        return assay_fail_errno(err, "cannot write %s", output->path);
    return 0;
}

static int write_at(int fd, const char *path, uint64_t offset, const void *bytes, size_t size,
                    struct assay_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = pwrite(fd, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (put < 0 && errno != EINTR)
            return assay_fail_errno(err, "cannot write %s", path);
        if (put > 0)
            done += (size_t)put;
    }
    return 0;
}

int assay_output_write(struct assay_output *output, uint64_t offset, const void *bytes, size_t size,
                       struct assay_error *err)
{
    return write_at(output->fd, output->path, offset, bytes, size, err);
}

int assay_scratch_file_write(const struct assay_input *file, uint64_t offset, const void *bytes,
                             size_t size, struct assay_error *err)
{
    return write_at(file->fd, file->path, offset, bytes, size, err);
}

int assay_scratch_file_open(struct assay_input *file, const char *folder, const char *name,
                            uint64_t size, struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/%s", folder, name ? name : ".assay-scratch") != 0)
        return -1;
    int fd = name ? open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0666)
                  : open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    /* Whoever finds the name taken removes it: its owner needs it no more. */
    for (errno = fd < 0 && !name ? EEXIST : errno; fd < 0 && errno == EEXIST;) {
        fd = open(path, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
        if (fd >= 0 || errno == EEXIST)
            errno = unlink(path) == 0 || errno == ENOENT ? EEXIST : errno;
    }
    if (fd < 0)
        return assay_fail_errno(err, "cannot write %s", path);
    *file = (struct assay_input){assay_copy_string(path, err), fd, size};
    if (!file->path)
        close(fd);
    if (!file->path || (!name && assay_require_room(folder, size, err) != 0))
        return -1;
    return ftruncate(fd, (off_t)size) == 0 ? 0 : assay_fail_errno(err, "cannot write %s", path);
}

int assay_scratch_file_flush(const struct assay_input *file, struct assay_error *err)
{
    return fdatasync(file->fd) == 0 || errno == EINVAL
               ? 0
               : assay_fail_errno(err, "cannot write %s", file->path);
}

/* A link cannot replace a file, but a rename can. */
static int link_aside(struct assay_output *output, const char *self, struct assay_error *err)
{
    char aside[PATH_MAX];
    struct stat old;
    if (stat(output->path, &old) == 0)
        fchmod(output->fd, old.st_mode & 0777); /* a private file stays private */
    if (aside_of(aside, output->path, err) != 0)
        return -1;
    flock(output->fd, LOCK_EX);
    while (linkat(AT_FDCWD, self, AT_FDCWD, aside, AT_SYMLINK_FOLLOW) != 0)
        if (errno != EEXIST || clear_aside(aside) != 0)
            return assay_fail_errno(err, "cannot write %s", output->path);
    memcpy(output->aside, aside, sizeof aside);
    return 0;
}

int assay_output_commit(struct assay_output *output, struct assay_error *err)
{
    if (fdatasync(output->fd) != 0 && errno != EINVAL)
        return assay_fail_errno(err, "cannot write %s", output->path);
    if (assay_output_check(output->path, output->replace, err) != 0)
        return -1;
    if (!output->aside[0]) {
        char self[64];
        snprintf(self, sizeof self, "/proc/self/fd/%d", output->fd);
        if (linkat(AT_FDCWD, self, AT_FDCWD, output->path, AT_SYMLINK_FOLLOW) == 0)
            return 0;
        if (errno != EEXIST || !output->replace)
            return assay_fail_errno(err, "cannot write %s", output->path);
        if (link_aside(output, self, err) != 0)
            return -1;
    }
    if (rename(output->aside, output->path) != 0)
        return assay_fail_errno(err, "cannot write %s", output->path);
    output->aside[0] = '\0';
    return 0;
}

void assay_output_close(struct assay_output *output)
{
    if (!output)
        return;
    if (output->aside[0])
        unlink(output->aside);
    if (output->fd >= 0)
        close(output->fd);
    struct assay_output *volatile *link = &open_outputs;
    while (*link != output)
        link = &(*link)->next;
    *link = output->next;
    free(output);
}

void assay_outputs_abandon(void)
{
    for (struct assay_output *output = open_outputs; output; output = output->next)
        if (output->aside[0])
            unlink(output->aside);
}

static int write_stream(const char *path, const struct assay_buffer *content,
                        struct assay_error *err)
{
    bool standard = strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0;
    FILE *stream = standard ? stdout : fopen(path, "we");
    int status = 0;
    if (!stream || fwrite(content->data, 1, content->size, stream) != content->size ||
        fflush(stream) != 0)
        status = assay_fail_errno(err, "cannot write %s", standard ? "standard output" : path);
    if (stream && !standard)
        fclose(stream);
    return status;
}

int assay_write_file(const char *path, const struct assay_buffer *content, bool replace,
                     struct assay_error *err)
{
    if (assay_buffer_check(content, err) != 0)
        return -1;
    if (assay_is_stream(path))
        return write_stream(path, content, err);
    struct assay_output *output = assay_output_open(path, replace, err);
    int status = -1;
    if (output && assay_output_write(output, 0, content->data, content->size, err) == 0)
        status = assay_output_commit(output, err);
    assay_output_close(output);
    return status;
}
