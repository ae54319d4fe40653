/* What a folder holds. Names are appended in sorted order, each with a terminator. What does not
 * exist, or is no folder, holds nothing. */
#ifndef ASSAY_BASE_FOLDER_H
#define ASSAY_BASE_FOLDER_H

#include "base/file.h"

int assay_list_folder(struct assay_buffer *names, const char *folder, struct assay_error *err);

/* Everything below `folder` that is not a folder, by its path from there. A link is listed, and not
 * followed. */
int assay_list_tree(struct assay_buffer *names, const char *folder, struct assay_error *err);

/* Whether `path` is a symbolic link, even one that leads nowhere. */
bool assay_is_symlink(const char *path);

#endif
