#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/progress.h"
#include "base/replacing.h"
#include "base/text.h"

struct assay_output {
    int fd; /* -1 once it is set aside */
    bool replace;
    char *path;               /* as it was given */
    char *target, *aside;     /* the real path, and the temporary name beside it */
    volatile bool named;      /* the file has that temporary name */
    const struct stat *based; /* on this state of the target; or NULL */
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

/* Gives the real path. Downloads are written through this file too, under their own names, so a
 * name in a cache is refused only if it is `the_users` or is reached through a link. */
static int check_target(char target[PATH_MAX], const char *path, bool replace, bool the_users,
                        struct assay_error *err)
{
    char folder[PATH_MAX];
    struct stat info;
    if (!*assay_base_name(path) || assay_is_folder(path))
        return assay_fail(err, "cannot write '%s': give the name of a file, not a folder", path);
    if (lstat(path, &info) == 0) {
        if (!replace)
            return assay_fail(err, "%s exists; --force replaces it", path);
        if ((the_users || S_ISLNK(info.st_mode)) && assay_protect_downloads(path, err) != 0)
            return -1;
    }
    if (assay_real_path(target, path, err) != 0 || folder_of(folder, target, err) != 0)
        return -1;
    if (access(folder, W_OK) != 0)
        return assay_fail_errno(err, "cannot write %s", path);
    return 0;
}

int assay_output_check(const char *path, bool replace, struct assay_error *err)
{
    char target[PATH_MAX];
    if (assay_is_stream(path))
        return 0;
    return check_target(target, path, replace, true, err);
}

/* Every writer of a file has the same temporary name, and holds a lock on what is under it. A long
 * name keeps its end, where the parts of a model differ. */
static int aside_of(char out[PATH_MAX], const char *path, struct assay_error *err)
{
    const char *name = assay_base_name(path);
    const size_t size = strlen(name);
    return assay_path(out, err, "%.*s.%s" ASSAY_PARTIAL_ENDING, (int)(name - path), path,
                      name + size - assay_min(size, 200));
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
    const int flags = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    int fd = open(aside, O_WRONLY | flags); /* as NFS needs for the lock */
    if (fd < 0 && errno == EACCES)
        fd = open(aside, O_RDONLY | flags); /* it has the mode of a read-only file */
    if (fd < 0)
        return errno == ENOENT ? 0 : -1;
    int status = 0;
    if (lock_if_named(fd, aside))
        status = unlink(aside);
    close(fd);
    return status;
}

static int create(struct assay_output *output, struct assay_error *err)
{
    char folder[PATH_MAX];
    if (folder_of(folder, output->target, err) != 0)
        return -1;
    if (assay_exists("/proc/self/fd"))
        output->fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (output->fd >= 0) {
        clear_aside(output->aside);
        return 0;
    }
    do {
        if (output->fd >= 0)
            close(output->fd);
        output->fd = -1;
        if (clear_aside(output->aside) == 0)
            output->fd = open(output->aside, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
        if (output->fd < 0 && errno != EEXIST)
            return assay_fail_errno(err, "cannot write %s", output->path);
    } while (output->fd < 0 || !lock_if_named(output->fd, output->aside));
    output->named = true;
    return 0;
}

struct assay_output *assay_output_open(const char *path, bool replace, struct assay_error *err)
{
    char target[PATH_MAX], aside[PATH_MAX];
    if (assay_is_stream(path)) {
        assay_fail(err, "cannot write '%s': this output must be a regular file", path);
        return NULL;
    }
    if (check_target(target, path, replace, false, err) != 0 || aside_of(aside, target, err) != 0)
        return NULL;
    struct assay_output *output = assay_alloc(1, sizeof *output, err);
    if (!output)
        return NULL;
    *output = (struct assay_output){.fd = -1,
                                    .replace = replace,
                                    .path = assay_copy_string(path, err),
                                    .target = assay_copy_string(target, err),
                                    .aside = assay_copy_string(aside, err),
                                    .next = open_outputs};
    open_outputs = output;
    if (!output->path || !output->target || !output->aside || create(output, err) != 0) {
        assay_output_close(output);
        return NULL;
    }
    assay_copy_access(output->fd, target); /* a private file is private from its first byte */
    return output;
}

int assay_output_base_on(struct assay_output *output, const struct stat *original,
                         struct assay_error *err)
{
    struct stat own;
    output->based = original;
    if (fstat(output->fd, &own) == 0 && own.st_uid != original->st_uid)
        return assay_fail(err,
                          "%s belongs to another user, who would lose it; write a copy instead",
                          output->path);
    return 0;
}

bool assay_is_past_share(int fd, unsigned percent)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           (double)fd >= (double)limit.rlim_cur * percent / 100;
}

bool assay_output_is_crowded(const struct assay_output *output)
{
    return assay_is_past_share(output->fd, 50);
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
    if (fstatvfs(output->fd, &disk) != 0)
        return 0;
    return check_room(&disk, output->path, size, err);
}

int assay_require_room(const char *folder, uint64_t size, struct assay_error *err)
{
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0)
        return 0;
    return check_room(&disk, folder, size, err);
}

int assay_output_resize(struct assay_output *output, uint64_t size, struct assay_error *err)
{
    if (ftruncate(output->fd, (off_t)size) != 0)
        return assay_fail_errno(err, "cannot write %s", output->path);
    return 0;
}

int assay_write_at(int fd, const char *path, uint64_t offset, const void *bytes, size_t size,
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
    return assay_write_at(output->fd, output->path, offset, bytes, size, err);
}

static int flush(struct assay_output *output, struct assay_error *err)
{
    assay_copy_access(output->fd, output->target);
    if (fdatasync(output->fd) != 0 && errno != EINVAL)
        return assay_fail_errno(err, "cannot write %s", output->path);
    return 0;
}

static int link_open_file(int fd, const char *path)
{
    char self[64];
    snprintf(self, sizeof self, "/proc/self/fd/%d", fd);
    return linkat(AT_FDCWD, self, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
}

/* Gives the file its temporary name, since a link cannot replace a file but a rename can. From
 * then until it is renamed or closed, other writers of the target wait. */
static int claim(struct assay_output *output, struct assay_error *err)
{
    if (output->named)
        return 0;
    flock(output->fd, LOCK_EX);
    while (link_open_file(output->fd, output->aside) != 0)
        if (errno != EEXIST || clear_aside(output->aside) != 0)
            return assay_fail_errno(err, "cannot write %s", output->path);
    output->named = true;
    return 0;
}

/* What was checked as the output opened may have changed since. */
static int check_again(const struct assay_output *output, struct assay_error *err)
{
    char target[PATH_MAX];
    struct stat now;
    if (output->based &&
        (stat(output->target, &now) != 0 || !assay_is_unchanged(output->based, &now)))
        return assay_fail(err, "%s changed while it was being read, and is left as it now is",
                          output->path);
    return check_target(target, output->path, output->replace, false, err);
}

static int rename_into_place(struct assay_output *output, struct assay_error *err)
{
    if (rename(output->aside, output->target) != 0)
        return assay_fail_errno(err, "cannot write %s", output->path);
    output->named = false;
    return 0;
}

int assay_output_commit(struct assay_output *output, struct assay_error *err)
{
    if (assay_require_uncancelled(err) != 0 || flush(output, err) != 0)
        return -1;
    if (!output->named && !output->based && link_open_file(output->fd, output->target) == 0)
        return 0;
    if (claim(output, err) != 0 || check_again(output, err) != 0)
        return -1;
    return rename_into_place(output, err);
}

/* The claim on the first keeps other writers of the set away from those that hold no lock. */
int assay_output_set_aside(struct assay_output *output, struct assay_output *first,
                           struct assay_error *err)
{
    if (flush(output, err) != 0 || claim(first, err) != 0 || claim(output, err) != 0)
        return -1;
    close(output->fd);
    output->fd = -1;
    return 0;
}

/* So that a loss of power keeps the order of the changes before and after. */
static void flush_folder_of(const char *path)
{
    char folder[PATH_MAX];
    struct assay_error ignored;
    if (folder_of(folder, path, &ignored) != 0)
        return;
    const int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

static int rename_set(struct assay_output *const *outputs, size_t count, struct assay_error *err)
{
    struct assay_output *first = outputs[0];
    if (unlink(first->target) != 0 && errno != ENOENT)
        return assay_fail_errno(err, "cannot replace %s", first->path);
    flush_folder_of(first->target);
    for (size_t i = 1; i < count; i++)
        if (rename_into_place(outputs[i], err) != 0)
            return -1;
    flush_folder_of(first->target);
    return rename_into_place(first, err);
}

static volatile sig_atomic_t put_off_signal;

static void put_off(int number)
{
    put_off_signal = number;
}

/* Between the first step and the last there is neither the old set nor the new, so a request to
 * stop waits. A mask would not do, since any thread may take the signal. */
static int rename_set_undisturbed(struct assay_output *const *outputs, size_t count,
                                  struct assay_error *err)
{
    static const int requests[] = {SIGINT, SIGTERM, SIGHUP};
    const struct sigaction waiting = {.sa_handler = put_off, .sa_flags = SA_RESTART};
    struct sigaction usual[ASSAY_COUNT(requests)];
    put_off_signal = 0;
    for (size_t i = 0; i < ASSAY_COUNT(requests); i++)
        sigaction(requests[i], &waiting, &usual[i]);
    const int status = rename_set(outputs, count, err);
    for (size_t i = 0; i < ASSAY_COUNT(requests); i++)
        sigaction(requests[i], &usual[i], NULL);
    if (put_off_signal)
        raise(put_off_signal);
    return status;
}

int assay_output_commit_set(struct assay_output *const *outputs, size_t count,
                            struct assay_error *err)
{
    if (count == 1)
        return assay_output_commit(outputs[0], err);
    if (assay_require_uncancelled(err) != 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        if (outputs[i]->fd >= 0 && flush(outputs[i], err) != 0)
            return -1;
    for (size_t i = 0; i < count; i++)
        if (claim(outputs[i], err) != 0 || check_again(outputs[i], err) != 0)
            return -1;
    return rename_set_undisturbed(outputs, count, err);
}

int assay_replace_with_link(const char *path, const char *existing, struct assay_error *err)
{
    char aside[PATH_MAX];
    if (aside_of(aside, path, err) != 0)
        return -1;
    if (clear_aside(aside) != 0 || link(existing, aside) != 0)
        return assay_fail_errno(err, "cannot write %s", path);
    int status = 0;
    if (rename(aside, path) != 0)
        status = assay_fail_errno(err, "cannot write %s", path);
    unlink(aside); /* which also stays if they were one file already */
    return status;
}

void assay_output_close(struct assay_output *output)
{
    if (!output)
        return;
    if (output->named)
        unlink(output->aside);
    if (output->fd >= 0)
        close(output->fd);
    struct assay_output *volatile *link = &open_outputs;
    while (*link != output)
        link = &(*link)->next;
    *link = output->next;
    free(output->aside);
    free(output->target);
    free(output->path);
    free(output);
}

void assay_outputs_abandon(void)
{
    for (struct assay_output *output = open_outputs; output; output = output->next)
        if (output->named)
            unlink(output->aside);
}

static int write_stream(const char *path, const struct assay_buffer *content,
                        struct assay_error *err)
{
    bool standard = strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0;
    FILE *stream = stdout;
    if (!standard)
        stream = fopen(path, "we");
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
