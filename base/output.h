/* Files that appear whole or not at all. The bytes go to a file without a name, which vanishes
 * however the process ends, and get their name at the commit. A file system that lacks such files
 * gets a temporary name beside the final one instead, which the next writer of that file clears
 * away. */
#ifndef ASSAY_BASE_OUTPUT_H
#define ASSAY_BASE_OUTPUT_H

#include "base/file.h"

#define ASSAY_PARTIAL_ENDING ".assay-partial"

struct assay_output;

/* Pipes, terminals and the like, and "-", take bytes directly: there is nothing to replace. */
bool assay_is_stream(const char *path);

/* Refuses a path that cannot be written, or that exists when `replace` is false. Call it before
 * long work; assay_output_open repeats it. */
int assay_output_check(const char *path, bool replace, struct assay_error *err);

struct assay_output *assay_output_open(const char *path, bool replace, struct assay_error *err);

/* Fails now if the disk has no room for `size` bytes. */
int assay_output_room(const struct assay_output *output, uint64_t size, struct assay_error *err);

/* The same for a folder. */
int assay_require_room(const char *folder, uint64_t size, struct assay_error *err);

/* Sets the size, with zeros. */
int assay_output_resize(struct assay_output *output, uint64_t size, struct assay_error *err);

/* Safe from several threads at once. */
int assay_output_write(struct assay_output *output, uint64_t offset, const void *bytes, size_t size,
                       struct assay_error *err);

/* Flushes the file and gives it its name. */
int assay_output_commit(struct assay_output *output, struct assay_error *err);

/* Releases `output`, which may be NULL. Without a commit, nothing is left behind. */
void assay_output_close(struct assay_output *output);

/* Writes a small file in one step. `path` may also be a pipe or a device, or "-" for stdout. */
int assay_write_file(const char *path, const struct assay_buffer *content, bool replace,
                     struct assay_error *err);

/* A file of `size` zeros in `folder`. With a `name` it stays, and has what an earlier process wrote
 * to it. It is read and closed as an input, and several threads may write to it at once. */
int assay_scratch_file_open(struct assay_input *file, const char *folder, const char *name,
                            uint64_t size, struct assay_error *err);
int assay_scratch_file_write(const struct assay_input *file, uint64_t offset, const void *bytes,
                             size_t size, struct assay_error *err);
int assay_scratch_file_flush(const struct assay_input *file, struct assay_error *err);

/* Removes the temporary names of open outputs. Safe in a signal handler. */
void assay_outputs_abandon(void);

#endif
