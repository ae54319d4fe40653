#include "base/folder.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"

int assay_list_folder(struct assay_buffer *names, const char *folder, struct assay_error *err)
{
    struct dirent **entries;
    const int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0 && (errno == ENOENT || errno == ENOTDIR))
        return 0;
    if (count < 0)
        return assay_fail_errno(err, "%s", folder);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            assay_buffer_append(names, name, strlen(name) + 1);
        free(entries[i]);
    }
    free((void *)entries);
    return assay_buffer_check(names, err);
}

/* The names that are appended lack the first `skip` bytes of their paths. */
static int append_files(struct assay_buffer *names, const char *folder, size_t skip,
                        struct assay_error *err)
{
    struct assay_buffer inside = {0};
    int status = -1;
    if (assay_list_folder(&inside, folder, err) != 0)
        goto done;
    for (const char *name = NULL; assay_next_word(&name, &inside);) {
        char path[PATH_MAX];
        if (assay_path(path, err, "%s/%s", folder, name) != 0)
            goto done;
        if (!assay_is_folder(path) || assay_is_symlink(path))
            assay_buffer_append(names, path + skip, strlen(path + skip) + 1);
        else if (append_files(names, path, skip, err) != 0)
            goto done;
    }
    status = assay_buffer_check(names, err);
done:
    assay_buffer_free(&inside);
    return status;
}

int assay_list_tree(struct assay_buffer *names, const char *folder, struct assay_error *err)
{
    return append_files(names, folder, strlen(folder) + 1, err);
}

bool assay_is_symlink(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISLNK(info.st_mode);
}
