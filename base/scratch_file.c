#include "base/scratch_file.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/output.h"
#include "base/text.h"

int assay_scratch_file_write(const struct assay_input *file, uint64_t offset, const void *bytes,
                             size_t size, struct assay_error *err)
{
    return assay_write_at(file->fd, file->path, offset, bytes, size, err);
}

/* Opens a file without a name. On a file system that lacks those, the file is called `path` for a
 * moment. Whoever finds that name taken removes it: its owner needs it no more. Returns -1 with
 * `errno` set if it fails. */
static int open_nameless(const char *folder, const char *path)
{
    int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    while (fd < 0) {
        fd = open(path, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
        if (fd < 0 && errno != EEXIST)
            return -1;
        if (unlink(path) != 0 && errno != ENOENT)
            break;
    }
    return fd;
}

int assay_scratch_file_open(struct assay_input *file, const char *folder, const char *name,
                            uint64_t size, struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/%s", folder, name ? name : ".assay-scratch") != 0)
        return -1;
    int fd;
    if (name)
        fd = open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0666);
    else
        fd = open_nameless(folder, path);
    if (fd < 0)
        return assay_fail_errno(err, "cannot write %s", path);
    *file = (struct assay_input){assay_copy_string(path, err), fd, size};
    if (!file->path) {
        close(fd);
        return -1;
    }
    if (!name && assay_require_room(folder, size, err) != 0)
        return -1;
    if (ftruncate(fd, (off_t)size) != 0)
        return assay_fail_errno(err, "cannot write %s", path);
    return 0;
}

int assay_scratch_file_flush(const struct assay_input *file, struct assay_error *err)
{
    if (fdatasync(file->fd) != 0 && errno != EINVAL)
        return assay_fail_errno(err, "cannot write %s", file->path);
    return 0;
}

bool assay_punch_hole(const struct assay_input *file, uint64_t offset, uint64_t size)
{
    return fallocate(file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                     (off_t)size) == 0;
}

bool assay_can_punch_holes(const char *folder)
{
    const uint64_t size = 4096;
    struct assay_input file = {0};
    struct assay_error ignored;
    const bool can = assay_scratch_file_open(&file, folder, NULL, size, &ignored) == 0 &&
                     assay_punch_hole(&file, 0, size);
    assay_input_close(&file);
    return can;
}
