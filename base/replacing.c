#include "base/replacing.h"

#include <errno.h>
#include <fnmatch.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/text.h"

enum {
    MAX_LINKS = 40,   /* in a chain, as in Linux */
    HASH_DIGITS = 40, /* of SHA-1, the shortest that names a blob */
};

/* Resolves the folder of `path`, but not its last name. */
static int locate(char out[PATH_MAX], const char *path, struct assay_error *err)
{
    char folder[PATH_MAX], real[PATH_MAX];
    const char *name = assay_base_name(path);
    if (assay_path(folder, err, "%.*s.", (int)(name - path), path) != 0)
        return -1;
    if (!realpath(folder, real))
        return assay_fail_errno(err, "cannot write %s", path);
    return assay_path(out, err, "%s/%s", strcmp(real, "/") == 0 ? "" : real, name);
}

static bool is_in_folder(const char *located, const char *folder, bool at_any_depth)
{
    char real[PATH_MAX];
    if (!realpath(folder, real) || !assay_starts_with(located, real))
        return false;
    const char *rest = located + strlen(real);
    return *rest == '/' && (at_any_depth || !strchr(rest + 1, '/'));
}

static bool is_blob(const char *located)
{
    size_t digits = 0;
    for (const char *at = located; *at; at++)
        digits = strchr("0123456789abcdef", *at) ? digits + 1 : 0;
    return digits >= HASH_DIGITS && strstr(located, "/blobs/");
}

/* Hugging Face's cache is known by its layout, since any folder may hold one. llama.cpp uses that
 * layout too, and before it kept its files side by side. */
static bool is_download(const char *located)
{
    static const char *const layouts[] = {"*/models--*/blobs/*", "*/models--*/snapshots/*",
                                          "*/datasets--*/snapshots/*"};
    static const char *const our_folders[] = {"hub", "datasets"};
    static const struct {
        const char *variable, *rest;
    } llama_folders[] = {
        {"LLAMA_CACHE", ""}, {"XDG_CACHE_HOME", "/llama.cpp"}, {"HOME", "/.cache/llama.cpp"}};
    char folder[PATH_MAX];
    struct assay_error ignored;
    for (size_t i = 0; i < ASSAY_COUNT(layouts); i++)
        if (fnmatch(layouts[i], located, 0) == 0)
            return true;
    for (size_t i = 0; i < ASSAY_COUNT(our_folders); i++)
        if (assay_cache_path(folder, our_folders[i], &ignored) == 0 &&
            is_in_folder(located, folder, true))
            return true;
    for (size_t i = 0; i < ASSAY_COUNT(llama_folders) && assay_ends_with(located, ".gguf"); i++) {
        const char *root = assay_setting(llama_folders[i].variable);
        if (root && assay_path(folder, &ignored, "%s%s", root, llama_folders[i].rest) == 0 &&
            is_in_folder(located, folder, false))
            return true;
    }
    return is_blob(located);
}

/* Unlike realpath, it follows a link to a file that is not there yet. */
static int follow_links(char out[PATH_MAX], const char *path, bool protect_downloads,
                        struct assay_error *err)
{
    struct stat info;
    char content[PATH_MAX], next[PATH_MAX];
    /* The system refuses a loop, and a stranger's link in a folder such as /tmp. */
    if (stat(path, &info) != 0 && errno != ENOENT)
        return assay_fail_errno(err, "cannot write %s", path);
    if (locate(out, path, err) != 0)
        return -1;
    for (int links = 0; links <= MAX_LINKS; links++) {
        if (protect_downloads && is_download(out))
            return assay_fail(err,
                              "%s is in a cache of downloads, which changing it would damage; "
                              "write to another name",
                              path);
        const ssize_t size = readlink(out, content, sizeof content - 1);
        if (size < 0)
            return 0;
        content[size] = '\0';
        const int folder_size = content[0] == '/' ? 0 : (int)(assay_base_name(out) - out);
        if (assay_path(next, err, "%.*s%s", folder_size, out, content) != 0 ||
            locate(out, next, err) != 0)
            return -1;
    }
    return assay_fail(err, "cannot write %s: %s", path, strerror(ELOOP));
}

int assay_real_path(char out[PATH_MAX], const char *path, struct assay_error *err)
{
    return follow_links(out, path, false, err);
}

int assay_protect_downloads(const char *path, struct assay_error *err)
{
    char real[PATH_MAX];
    return follow_links(real, path, true, err);
}

/* With an access list, the mode's bits for the group are only its upper bound. */
static bool copy_access_list(int fd, const char *path)
{
    static const char name[] = "system.posix_acl_access";
    char list[XATTR_SIZE_MAX];
    const ssize_t size = getxattr(path, name, list, sizeof list);
    if (size > 0)
        return fsetxattr(fd, name, list, (size_t)size, 0) == 0;
    fremovexattr(fd, name); /* the folder's default */
    return true;
}

void assay_copy_access(int fd, const char *path)
{
    struct stat old;
    if (stat(path, &old) != 0)
        return;
    mode_t mode = old.st_mode & ALLPERMS;
    const bool group_kept = fchown(fd, (uid_t)-1, old.st_gid) == 0;
    if (!group_kept || !copy_access_list(fd, path))
        mode &= S_IRWXU | (mode & S_IRWXO) << 3 | S_IRWXO;
    if (fchown(fd, old.st_uid, (gid_t)-1) != 0)
        mode &= ACCESSPERMS;
    fchmod(fd, mode);
}

bool assay_is_unchanged(const struct stat *earlier, const struct stat *later)
{
    return earlier->st_dev == later->st_dev && earlier->st_ino == later->st_ino &&
           earlier->st_size == later->st_size && earlier->st_mtim.tv_sec == later->st_mtim.tv_sec &&
           earlier->st_mtim.tv_nsec == later->st_mtim.tv_nsec;
}
