/* A set of files, in which each is found by any of its names, in constant time. */
#ifndef ASSAY_BASE_FILE_SET_H
#define ASSAY_BASE_FILE_SET_H

#include "base/json.h"

/* Start from {0}. */
struct assay_file_set {
    json_t *numbers; /* by device and inode */
    size_t added;
};

/* A path that leads to no file is ignored. */
int assay_file_set_add(struct assay_file_set *set, const char *path, struct assay_error *err);

/* Adds a list of paths, each with a terminator. */
int assay_file_set_add_all(struct assay_file_set *set, const struct assay_buffer *paths,
                           struct assay_error *err);

bool assay_file_set_has(const struct assay_file_set *set, const char *path);

/* How many paths were added before the first that leads to this file, which the set has. */
size_t assay_file_set_index(const struct assay_file_set *set, const char *path);

void assay_file_set_free(struct assay_file_set *set);

#endif
