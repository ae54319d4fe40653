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
    if (count < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0 : assay_fail_errno(err, "%s", folder);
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
    int status = assay_list_folder(&inside, folder, err);
    for (const char *name = NULL; status == 0 && assay_next_word(&name, &inside);) {
        char path[PATH_MAX];
        if (assay_path(path, err, "%s/%s", folder, name) != 0)
            status = -1;
        else if (assay_is_folder(path) && !assay_is_symlink(path))
            status = append_files(names, path, skip, err);
        else
            assay_buffer_append(names, path + skip, strlen(path + skip) + 1);
    }
    assay_buffer_free(&inside);
    return status != 0 ? -1 : assay_buffer_check(names, err);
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
