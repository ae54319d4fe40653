/* The content of every downloaded file, stored once under its digest for all repositories. A blob
 * is a file, or a link to one in Hugging Face's cache. */
#ifndef ASSAY_HUB_BLOBS_H
#define ASSAY_HUB_BLOBS_H

#include "base/file.h"
#include "hub/download.h"

/* No owner's name starts with a dot. */
#define ASSAY_BLOBS_IN_CACHE "hub/.blobs"

/* How the name of a download starts while its digest is not known. */
#define ASSAY_UNHASHED_START "unhashed-"

int assay_blob_path(char out[PATH_MAX], const char *digest, struct assay_error *err);

/* Downloads share this lock and pruning has it alone. Returns a descriptor to close, or -1 where
 * the cache cannot be written. */
int assay_blobs_lock(bool exclusive);

/* Leaves the blob's digest in `digest`, which is computed if the download has none. */
int assay_blob_download(char digest[80], const struct assay_download *download,
                        struct assay_error *err);

/* Makes `file`, which is known to have that digest, serve as the blob unless a sound one does. A
 * file that `is_foreign`, such as one in Hugging Face's cache, is only pointed to. */
bool assay_blob_adopt(const char *digest, const char *file, bool is_foreign);

/* Makes `path`, which is in the cache, a link to the blob. */
int assay_blob_link(const char *path, const char *digest, struct assay_error *err);

/* Whether `path` is a link to a blob, even to one that is gone. If so, fills `digest`. */
bool assay_blob_of_link(char digest[80], const char *path);

#endif
