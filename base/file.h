/* Paths and reading. Writing is in output.h. */
#ifndef ASSAY_BASE_FILE_H
#define ASSAY_BASE_FILE_H

#include <limits.h>
#include <stdint.h>

#include "base/limits.h"
#include "base/memory.h"

/* Formats a path, refusing one that is too long. */
int assay_path(char out[PATH_MAX], struct assay_error *err, const char *format, ...)
    ASSAY_PRINTF(3, 4);

/* What follows the last slash. */
const char *assay_base_name(const char *path);

/* Whether `name`, which came from a stranger, stays inside the folder it is joined to. */
bool assay_is_inner_path(const char *name);

bool assay_exists(const char *path);
bool assay_exists_in(const char *folder, const char *name);
bool assay_is_folder(const char *path);

/* Whether both paths exist and lead to one file, through any kind of link. */
bool assay_same_file(const char *a, const char *b);

/* Like `mkdir -p`, for `path` or for the folder that holds it. */
int assay_make_folder(const char *path, struct assay_error *err);
int assay_make_parent(const char *path, struct assay_error *err);

/* `name` under $ASSAY_CACHE, $XDG_CACHE_HOME/assay or ~/.cache/assay. Creates nothing. */
int assay_cache_path(char out[PATH_MAX], const char *name, struct assay_error *err);

/* The value of an environment variable, or NULL if it is unset or empty. */
const char *assay_setting(const char *name);

/* The value of an environment variable that is a path, with ~, ~USER, $NAME and ${NAME} expanded: a
 * service's or a container's settings pass through no shell. False if there is none. */
bool assay_path_setting(char out[PATH_MAX], const char *name);

/* Sets the time of access, by which the cache is pruned, where the file system would not. */
void assay_mark_read(const char *path);

/* Fills `out`, which is empty, with the whole of `path`. That may be a pipe. */
int assay_read_file(struct assay_buffer *out, const char *path, size_t most_bytes,
                    struct assay_error *err);

/* Reads a file that people edit, and makes it plain UTF-8 by the rules of unicode.h. */
int assay_read_edited_file(struct assay_buffer *out, const char *path, size_t most_bytes,
                           struct assay_error *err);

/* A regular file open for reading at any offset, from any thread. Start from {0}. */
struct assay_input {
    char *path;
    int fd;
    uint64_t size;
};

int assay_input_open(struct assay_input *input, const char *path, struct assay_error *err);
int assay_input_read(const struct assay_input *input, void *out, uint64_t offset, size_t size,
                     struct assay_error *err);
void assay_input_close(struct assay_input *input);

#endif
