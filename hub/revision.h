/* One revision of a repository in assay's cache. Under hub/OWNER/NAME:
 *
 *   snapshots/COMMIT/    its files, as links to blobs
 *   records/COMMIT.json  each file's digest, and the size and times that it had when it was hashed
 *   refs/REVISION        the commit that this branch or tag meant at its last finished download
 *
 * The record and the ref are written last. Version 0.1.0 wrote the ref alone and kept the files
 * themselves in the snapshot; they become blobs once the hub has given their digests. With a server
 * that names no commits, the revision as it was asked for takes the commit's place. */
#ifndef ASSAY_HUB_REVISION_H
#define ASSAY_HUB_REVISION_H

#include "base/file.h"
#include "base/json.h"

/* Start from {0}. */
struct assay_revision {
    char repo[256], commit[256];
    char folder[PATH_MAX];
    json_t *files; /* of the record, by name */
    bool recorded; /* the record on disk says the same */
};

/* `kind`/`name` in the repository's folder. */
int assay_repo_path(char out[PATH_MAX], const char *repo, const char *kind, const char *name,
                    struct assay_error *err);

/* Reads the commit in a ref, ours or Hugging Face's. False if it has none. */
bool assay_read_ref(char commit[256], const char *path);

/* The commit of a finished download that `name`, a ref or a commit, means. False if there
 * is none. */
bool assay_revision_find(char commit[256], const char *repo, const char *name);

/* Reads the record, if there is one. Close it even if this fails. */
int assay_revision_open(struct assay_revision *revision, const char *repo, const char *commit,
                        struct assay_error *err);
void assay_revision_close(struct assay_revision *revision);

/* The digest that `name` should have, or NULL if it is not in the record. */
const char *assay_revision_digest(const struct assay_revision *revision, const char *name);

/* Makes `name` a file with that digest from what is on this machine, if that can be done. A file
 * whose size and times are those of the record is not read. */
bool assay_revision_restore(struct assay_revision *revision, const char *name, const char *digest);

/* Makes `name` the blob that has just been downloaded. */
int assay_revision_add(struct assay_revision *revision, const char *name, const char *digest,
                       struct assay_error *err);

/* Forgets a file that the repository lacks. */
void assay_revision_drop(struct assay_revision *revision, const char *name);

/* Records that the snapshot is whole, that `ref` means it, and that it was used now. */
int assay_revision_finish(struct assay_revision *revision, const char *ref,
                          struct assay_error *err);

#endif
