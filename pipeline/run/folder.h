/* An output folder, and what it remembers in .assay/ so that a run can be taken up again.
 *
 * A *claim* says that a name is the run's own to replace, and is made before the file. A *record*
 * says that some work is finished, and is written after it, under a fingerprint of all that it
 * depends on. A process may therefore die at any moment. */
#ifndef ASSAY_PIPELINE_RUN_FOLDER_H
#define ASSAY_PIPELINE_RUN_FOLDER_H

#include "base/file.h"
#include "base/fingerprint.h"
#include "base/json.h"

/* Start from {0}, and close it whatever happens. */
struct assay_folder {
    char path[PATH_MAX], state[PATH_MAX];
    bool replace; /* files that are not claimed, too */
    struct assay_buffer locks;
};

/* Makes both folders. */
int assay_folder_open(struct assay_folder *folder, const char *path, bool replace,
                      struct assay_error *err);
void assay_folder_close(struct assay_folder *folder);

/* Waits, with a note, for whoever else holds the lock of that name, and keeps it until the folder
 * is closed. */
int assay_folder_lock(struct assay_folder *folder, const char *name, bool shared,
                      struct assay_error *err);

/* Removes what .assay/ has with that ending. */
void assay_folder_remove(const struct assay_folder *folder, const char *ending);

/* Refuses a file of the folder that exists and is someone else's. */
int assay_folder_check(const struct assay_folder *folder, const char *name,
                       struct assay_error *err);

/* The same, and then claims the name. */
int assay_folder_claim(const struct assay_folder *folder, const char *name,
                       struct assay_error *err);

/* The record, which the caller owns; or NULL if there is none under that fingerprint. */
json_t *assay_folder_recall(const struct assay_folder *folder, const char *name,
                            const struct assay_fingerprint *print);
int assay_folder_remember(const struct assay_folder *folder, const char *name,
                          const struct assay_fingerprint *print, json_t *record,
                          struct assay_error *err);

/* Appends a file's `name` and `sha256` to the record's `parts`. */
int assay_folder_add_part(json_t *record, const struct assay_folder *folder, const char *name,
                          struct assay_error *err);

/* Whether the record has parts, and each is still there with that content. Notes one that is not.
 */
bool assay_folder_has_parts(const struct assay_folder *folder, const json_t *record);

/* Writes a file that people may go on to edit. Once they have, it stays, with a note. */
int assay_folder_offer(const struct assay_folder *folder, const char *name,
                       const struct assay_buffer *content, struct assay_error *err);

#endif
