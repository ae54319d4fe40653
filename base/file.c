#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "base/unicode.h"

int assay_path(char out[PATH_MAX], struct assay_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int size = vsnprintf(out, PATH_MAX, format, args);
    va_end(args);
    if (size < 0 || size >= PATH_MAX)
        return assay_fail(err, "%.80s...: path too long", out);
    return 0;
}

const char *assay_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool assay_is_inner_path(const char *name)
{
    return *name && *name != '/' && strcmp(name, "..") != 0 && !assay_starts_with(name, "../") &&
           !strstr(name, "/../") && !assay_ends_with(name, "/..");
}

bool assay_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool assay_exists_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct assay_error ignored;
    return assay_path(path, &ignored, "%s/%s", folder, name) == 0 && assay_exists(path);
}

bool assay_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool assay_same_file(const char *a, const char *b)
{
    struct stat x, y;
    return stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

int assay_make_parent(const char *path, struct assay_error *err)
{
    char partial[PATH_MAX];
    if (assay_path(partial, err, "%s", path) != 0)
        return -1;
    for (char *slash = partial; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(partial, 0777) != 0 && !assay_is_folder(partial))
            return assay_fail_errno(err, "cannot create the folder %s", partial);
        *slash = '/';
    }
    return 0;
}

int assay_make_folder(const char *path, struct assay_error *err)
{
    char inside[PATH_MAX];
    if (assay_path(inside, err, "%s/", path) != 0)
        return -1;
    return assay_make_parent(inside, err);
}

const char *assay_setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* Appends the home folder that a leading ~ or ~USER stands for. Returns what follows that. */
static const char *expand_home(struct assay_buffer *out, const char *text)
{
    char user[256];
    const size_t size = strcspn(text, "/");
    if (*text != '~' || size >= sizeof user)
        return text;
    snprintf(user, sizeof user, "%.*s", (int)size - 1, text + 1);
    const char *home = *user ? NULL : assay_setting("HOME");
    if (!home) {
        const struct passwd *account = *user ? getpwnam(user) : getpwuid(getuid());
        if (!account)
            return text;
        home = account->pw_dir;
    }
    assay_buffer_puts(out, home);
    return text + size;
}

/* Appends the value of a leading $NAME or ${NAME} that is set, or else one byte. Returns what
 * follows that. */
static const char *expand_variable(struct assay_buffer *out, const char *text)
{
    char name[256];
    int size = 0;
    if (assay_starts_with(text, "${"))
        sscanf(text, "${%255[A-Za-z0-9_]}%n", name, &size);
    else if (*text == '$')
        sscanf(text, "$%255[A-Za-z0-9_]%n", name, &size);
    const char *value = size ? getenv(name) : NULL;
    if (!value) {
        assay_buffer_append(out, text, 1);
        return text + 1;
    }
    assay_buffer_puts(out, value);
    return text + size;
}

bool assay_path_setting(char out[PATH_MAX], const char *name)
{
    const char *text = assay_setting(name);
    if (!text)
        return false;
    struct assay_buffer path = {0};
    for (const char *rest = expand_home(&path, text); *rest;)
        rest = expand_variable(&path, rest);
    const bool has_path = path.size && !path.failed;
    if (has_path)
        snprintf(out, PATH_MAX, "%s", path.data);
    assay_buffer_free(&path);
    return has_path;
}

int assay_cache_path(char out[PATH_MAX], const char *name, struct assay_error *err)
{
    char root[PATH_MAX];
    if (assay_path_setting(root, "ASSAY_CACHE"))
        return assay_path(out, err, "%s/%s", root, name);
    if (assay_path_setting(root, "XDG_CACHE_HOME"))
        return assay_path(out, err, "%s/assay/%s", root, name);
    const char *home = assay_setting("HOME");
    if (home)
        return assay_path(out, err, "%s/.cache/assay/%s", home, name);
    return assay_fail(err, "nowhere to keep downloads: set ASSAY_CACHE to a folder");
}

void assay_mark_read(const char *path)
{
    const struct timespec times[2] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}};
    utimensat(AT_FDCWD, path, times, 0);
}

int assay_read_file(struct assay_buffer *out, const char *path, size_t most_bytes,
                    struct assay_error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return assay_fail_errno(err, "%s", path);
    struct stat info;
    char block[65536], limit[32];
    bool too_long = fstat(fileno(file), &info) == 0 && (uint64_t)info.st_size > most_bytes;
    for (size_t size = sizeof block; size == sizeof block && !out->failed && !too_long;) {
        size = fread(block, 1, sizeof block, file);
        too_long = size > most_bytes - out->size;
        assay_buffer_append(out, block, too_long ? 0 : size);
    }
    int status;
    if (too_long)
        status = assay_fail(err, "%s is longer than the limit of %s", path,
                            assay_format_bytes(limit, (double)most_bytes));
    else if (ferror(file))
        status = assay_fail_errno(err, "%s", path);
    else
        status = assay_buffer_check(out, err);
    fclose(file);
    return status;
}

int assay_read_edited_file(struct assay_buffer *out, const char *path, size_t most_bytes,
                           struct assay_error *err)
{
    if (assay_read_file(out, path, most_bytes, err) != 0)
        return -1;
    if (assay_decode_unicode(out, err) != 0)
        return assay_fail_in(err, path);
    assay_unify_newlines(out);
    return assay_buffer_check(out, err);
}

int assay_input_open(struct assay_input *input, const char *path, struct assay_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return assay_fail_errno(err, "%s", path);
    struct stat info;
    char *copy = NULL;
    if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode))
        assay_fail(err, "%s: not a regular file", path);
    else
        copy = assay_copy_string(path, err);
    if (!copy) {
        close(fd);
        return -1;
    }
    *input = (struct assay_input){copy, fd, (uint64_t)info.st_size};
    return 0;
}

int assay_input_read(const struct assay_input *input, void *out, uint64_t offset, size_t size,
                     struct assay_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(input->fd, (char *)out + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return assay_fail(err, "%s: the file is truncated", input->path);
        if (got < 0 && errno != EINTR)
            return assay_fail_errno(err, "cannot read %s", input->path);
        if (got > 0)
            done += (size_t)got;
    }
    return 0;
}

void assay_input_close(struct assay_input *input)
{
    if (input->path)
        close(input->fd);
    free(input->path);
    input->path = NULL;
}
