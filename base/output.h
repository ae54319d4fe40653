/* Files that appear whole or not at all. The bytes go to a file without a name, which vanishes
 * however the process ends, and get their name at the commit. A file system that lacks such files
 * gets a temporary name beside the final one instead, which the next writer of that file clears
 * away.
 *
 * An output replaces the file behind any symbolic links, and takes its owner and mode. It never
 * replaces one in a cache of downloads. */
#ifndef ASSAY_BASE_OUTPUT_H
#define ASSAY_BASE_OUTPUT_H

#include <sys/stat.h>

#include "base/file.h"

#define ASSAY_PARTIAL_ENDING ".assay-partial"

struct assay_output;

/* Pipes, terminals and the like, and "-", take bytes directly: there is nothing to replace. */
bool assay_is_stream(const char *path);

/* Refuses a path that cannot be written, that exists when `replace` is false, or that is in a cache
 * of downloads. Call it before long work, for every path that the user chose. */
int assay_output_check(const char *path, bool replace, struct assay_error *err);

/* Checks as assay_output_check does, but accepts a file in a cache that is named directly. */
struct assay_output *assay_output_open(const char *path, bool replace, struct assay_error *err);

/* Marks the output as a new version of the file that it replaces, which was as `original` says
 * before it was read. Fails if its owner cannot be kept, and the commit fails if it has changed.
 * `original` must outlive the output. */
int assay_output_base_on(struct assay_output *output, const struct stat *original,
                         struct assay_error *err);

/* Fails now if the disk has no room for `size` bytes. */
int assay_output_room(const struct assay_output *output, uint64_t size, struct assay_error *err);

/* Fails if the folder's disk has no room for `size` bytes. */
int assay_require_room(const char *folder, uint64_t size, struct assay_error *err);

/* Sets the size, with zeros. */
int assay_output_resize(struct assay_output *output, uint64_t size, struct assay_error *err);

/* Safe from several threads at once. */
int assay_output_write(struct assay_output *output, uint64_t offset, const void *bytes, size_t size,
                       struct assay_error *err);

/* Flushes the file and gives it its name. */
int assay_output_commit(struct assay_output *output, struct assay_error *err);

/* Commits files that are found through the first, as a model's parts are. The old first file goes
 * before any other changes, and the new one comes last, so it never leads to a mixture. */
int assay_output_commit_set(struct assay_output *const *outputs, size_t count,
                            struct assay_error *err);

/* For a set with more files than may be open. Once an output is crowded, finish those that are
 * open, but for the first, and set them aside: they wait closed, under their temporary names. */
bool assay_output_is_crowded(const struct assay_output *output);
int assay_output_set_aside(struct assay_output *output, struct assay_output *first,
                           struct assay_error *err);

/* Whether that share of the limit of open files was in use when `fd` was opened. */
bool assay_is_past_share(int fd, unsigned percent);

/* Makes `path` another name of the file `existing`, in one step. Both are real paths. */
int assay_replace_with_link(const char *path, const char *existing, struct assay_error *err);

/* Releases `output`, which may be NULL. Without a commit, nothing is left behind. Close many in the
 * reverse of the order in which they were opened. */
void assay_output_close(struct assay_output *output);

/* Writes a small file in one step. `path` may also be a pipe or a device, or "-" for stdout. */
int assay_write_file(const char *path, const struct assay_buffer *content, bool replace,
                     struct assay_error *err);

/* Writes all the bytes to any open file. `path` is for the message. */
int assay_write_at(int fd, const char *path, uint64_t offset, const void *bytes, size_t size,
                   struct assay_error *err);

/* Removes the temporary names of open outputs. Safe in a signal handler. */
void assay_outputs_abandon(void);

#endif
