#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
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

/* Pipes, terminals and the like take bytes directly: there is nothing to replace. */
static bool is_stream(const char *path)
{
    struct stat info;
    return strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0 ||
           (stat(path, &info) == 0 && !S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode));
}

int assay_output_check(const char *path, bool replace, struct assay_error *err)
{
    char folder[PATH_MAX];
    struct stat info;
    if (is_stream(path))
        return 0;
    if (!*assay_base_name(path) || assay_is_folder(path))
        return assay_fail(err, "cannot write '%s': give the name of a file, not a folder", path);
    if (!replace && lstat(path, &info) == 0)
        return assay_fail(err, "%s exists; --force replaces it", path);
    if (folder_of(folder, path, err) != 0)
        return -1;
    return access(folder, W_OK) == 0 ? 0 : assay_fail_errno(err, "cannot write %s", path);
}

static int name_aside(struct assay_output *output, struct assay_error *err)
{
    if (assay_path(output->aside, err, "%s.%ld.partial", output->path, (long)getpid()) == 0)
        return 0;
    output->aside[0] = '\0';
    return -1;
}

static int create(struct assay_output *output, struct assay_error *err)
{
    char folder[PATH_MAX];
    if (folder_of(folder, output->path, err) != 0)
        return -1;
    if (assay_exists("/proc/self/fd"))
        output->fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (output->fd >= 0)
        return 0;
    if (name_aside(output, err) != 0)
        return -1;
    output->fd = open(output->aside, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    if (output->fd >= 0)
        return 0;
    output->aside[0] = '\0';
    return assay_fail_errno(err, "cannot write %s", output->path);
}

struct assay_output *assay_output_open(const char *path, bool replace, struct assay_error *err)
{
    if (is_stream(path)) {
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

static int check_room(int fd, const char *path, uint64_t size, struct assay_error *err)
{
    struct statvfs disk;
    if (fstatvfs(fd, &disk) == 0 && disk.f_blocks && size > disk.f_bavail * disk.f_frsize) {
        char wanted[32], left[32];
        return assay_fail_machine(
            err, "cannot write %s: it takes %s and the disk has %s left", path,
            assay_format_bytes(wanted, (double)size),
            assay_format_bytes(left, (double)disk.f_bavail * (double)disk.f_frsize));
    }
    return 0;
}

int assay_output_room(const struct assay_output *output, uint64_t size, struct assay_error *err)
{
    return check_room(output->fd, output->path, size, err);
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

int assay_scratch_file_open(struct assay_input *file, const char *folder, uint64_t size,
                            struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/assay-scratch.XXXXXX", folder) != 0)
        return -1;
    const int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return assay_fail_errno(err, "cannot make a scratch file in %s", folder);
    unlink(path);
    *file = (struct assay_input){assay_copy_string(path, err), fd, size};
    if (!file->path)
        close(fd);
    if (!file->path || check_room(fd, path, size, err) != 0)
        return -1;
    if (ftruncate(fd, (off_t)size) != 0)
        return assay_fail_errno(err, "cannot write %s", path);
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
        /* A link cannot replace a file, but a rename can. */
        if (errno != EEXIST || !output->replace)
            return assay_fail_errno(err, "cannot write %s", output->path);
        struct stat old;
        if (stat(output->path, &old) == 0)
            fchmod(output->fd, old.st_mode & 0777); /* a private file stays private */
        if (name_aside(output, err) != 0)
            return -1;
        if (linkat(AT_FDCWD, self, AT_FDCWD, output->aside, AT_SYMLINK_FOLLOW) != 0)
            return assay_fail_errno(err, "cannot write %s", output->path);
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
    if (output->fd >= 0)
        close(output->fd);
    if (output->aside[0])
        unlink(output->aside);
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
    if (is_stream(path))
        return write_stream(path, content, err);
    struct assay_output *output = assay_output_open(path, replace, err);
    int status = -1;
    if (output && assay_output_write(output, 0, content->data, content->size, err) == 0)
        status = assay_output_commit(output, err);
    assay_output_close(output);
    return status;
}
