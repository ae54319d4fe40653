/* Files for work in progress. They are read and closed as inputs, and several threads may use one
 * at once. */
#ifndef ASSAY_BASE_SCRATCH_FILE_H
#define ASSAY_BASE_SCRATCH_FILE_H

#include "base/file.h"

/* A file of `size` zeros in `folder`. With a `name` it stays, and has what an earlier process wrote
 * to it. */
int assay_scratch_file_open(struct assay_input *file, const char *folder, const char *name,
                            uint64_t size, struct assay_error *err);
int assay_scratch_file_write(const struct assay_input *file, uint64_t offset, const void *bytes,
                             size_t size, struct assay_error *err);
int assay_scratch_file_flush(const struct assay_input *file, struct assay_error *err);

/* Gives the room of those bytes back to the disk, after which they read as zeros. False if the file
 * system cannot. */
bool assay_punch_hole(const struct assay_input *file, uint64_t offset, uint64_t size);

/* Whether that works in `folder`. False if no file can be made there. */
bool assay_can_punch_holes(const char *folder);

#endif
