/* Loaded before the C library, it makes the machine fail as a test asks:
 *
 *   SHIM_ROOM=N         the disk is full after N more bytes, though it does not say so beforehand
 *   SHIM_FREE=N         the disk says that it has N bytes free
 *   SHIM_NO_TMPFILE=1   there are no files without a name, as on NFS
 *   SHIM_NO_HOLES=1     no holes can be punched in a file, as on exFAT
 *   SHIM_LOCALHOST=1    the host is named localhost, so a daemon binds to loopback
 *   SHIM_SIGNAL=S       the process gets signal S...
 *   SHIM_SYNCS=N        ...as it flushes a file for the Nth time
 *   SHIM_MOVES=N        ...or just before it links, renames or removes one for the Nth time
 *   SHIM_HANG=1         the thread goes no further after that signal, even on SIGCONT
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

static long asked(const char *name)
{
    const char *value = getenv(name);
    return value ? strtol(value, NULL, 10) : -1;
}

int open(const char *path, int flags, ...)
{
    const int nameless = (flags & O_TMPFILE) == O_TMPFILE;
    va_list rest;
    va_start(rest, flags);
    const unsigned mode = nameless || flags & O_CREAT ? va_arg(rest, unsigned) : 0;
    va_end(rest);
    if (nameless && asked("SHIM_NO_TMPFILE") > 0) {
        errno = EOPNOTSUPP;
        return -1;
    }
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset)
{
    static long written;
    if (asked("SHIM_ROOM") >= 0 &&
        __atomic_add_fetch(&written, (long)size, __ATOMIC_RELAXED) > asked("SHIM_ROOM")) {
        errno = ENOSPC;
        return -1;
    }
    return syscall(SYS_pwrite64, fd, bytes, size, offset);
}

int fallocate(int fd, int mode, off_t offset, off_t size)
{
    if (mode & FALLOC_FL_PUNCH_HOLE && asked("SHIM_NO_HOLES") > 0) {
        errno = EOPNOTSUPP;
        return -1;
    }
    return (int)syscall(SYS_fallocate, fd, mode, offset, size);
}

int gethostname(char *name, size_t size)
{
    struct utsname host;
    uname(&host);
    snprintf(name, size, "%s", asked("SHIM_LOCALHOST") > 0 ? "localhost" : host.nodename);
    return 0;
}

static void raise_signal(void)
{
    raise((int)asked("SHIM_SIGNAL"));
    while (asked("SHIM_HANG") == 1)
        pause();
}

int fdatasync(int fd)
{
    static long count;
    if (++count == asked("SHIM_SYNCS"))
        raise_signal();
    return (int)syscall(SYS_fdatasync, fd);
}

static void count_move(void)
{
    static long count;
    if (++count == asked("SHIM_MOVES"))
        raise_signal();
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags)
{
    count_move();
    return (int)syscall(SYS_linkat, from_folder, from, to_folder, to, flags);
}

int rename(const char *from, const char *to)
{
    count_move();
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int unlink(const char *path)
{
    count_move();
    return unlinkat(AT_FDCWD, path, 0);
}

int statvfs(const char *path, struct statvfs *disk)
{
    const int status =
        ((int (*)(const char *, struct statvfs *))dlsym(RTLD_NEXT, "statvfs"))(path, disk);
    if (status == 0 && asked("SHIM_FREE") >= 0)
        disk->f_bavail = (unsigned long)asked("SHIM_FREE") / disk->f_frsize;
    return status;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
