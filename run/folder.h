/* An output folder, and what it remembers in .assay/ so that a run can be taken up again.
 *
 * A *claim* lists the SHA-256 of everything that assay has written under a name, and gets each sum
 * before the file does. A file is replaced only if its content is among them. A *record* says that
 * some work is finished, and is written after it, under a fingerprint of all that it depends on. A
 * process may therefore die at any moment. */
#ifndef ASSAY_RUN_FOLDER_H
#define ASSAY_RUN_FOLDER_H

#include "base/file.h"
#include "base/fingerprint.h"
#include "base/json.h"

/* Start from {0}, and close it whatever happens. */
struct assay_folder {
    char path[PATH_MAX], state[PATH_MAX];
    char staging[PATH_MAX]; /* where a file is written, and waits until it is claimed */
    bool replace;           /* files that are not as assay wrote them, too */
    struct assay_buffer locks;
};

/* Sets the paths and makes nothing, which is enough for reading. assay_folder_open (run/upgrade.h)
 * also makes the folder. */
int assay_folder_locate(struct assay_folder *folder, const char *path, bool replace,
                        struct assay_error *err);
void assay_folder_close(struct assay_folder *folder);

/* Waits, with a note, for whoever else holds the lock of that name, and keeps it until the folder
 * is closed. */
int assay_folder_lock(struct assay_folder *folder, const char *name, bool shared,
                      struct assay_error *err);

/* Removes what .assay/ has with that ending. */
void assay_folder_remove(const struct assay_folder *folder, const char *ending);

/* Removes what a process that died left in the staging folder. No other may be at work. */
void assay_folder_clear_staging(const struct assay_folder *folder);

/* Fails unless the name is free, or its file may be replaced. This is the only place that decides.
 */
int assay_folder_check(const struct assay_folder *folder, const char *name,
                       struct assay_error *err);

int assay_folder_claim(const struct assay_folder *folder, const char *name, const char *sha256,
                       struct assay_error *err);

/* Forgets that assay ever wrote under the name. */
void assay_folder_disown(const struct assay_folder *folder, const char *name);

/* Moves a file of the staging folder into place, if the check allows. */
int assay_folder_install(const struct assay_folder *folder, const char *name, const char *sha256,
                         struct assay_error *err);

/* Removes a file, if the check allows. */
int assay_folder_discard(const struct assay_folder *folder, const char *name,
                         struct assay_error *err);

/* Writes a small file, if the check allows. */
int assay_folder_write(const struct assay_folder *folder, const char *name,
                       const struct assay_buffer *content, struct assay_error *err);

/* Like assay_folder_write, but a file that may not be replaced stays, with a note. */
int assay_folder_offer(const struct assay_folder *folder, const char *name,
                       const struct assay_buffer *content, struct assay_error *err);

/* Appends the names of what .assay/ has with that ending, less the ending, in order and each with a
 * terminator. */
int assay_folder_list(struct assay_buffer *names, const struct assay_folder *folder,
                      const char *ending, struct assay_error *err);

/* The record, which the caller owns; or NULL if there is none under that fingerprint. A `print` of
 * NULL stands for any; when remembering, for the one that the record has. */
json_t *assay_folder_recall(const struct assay_folder *folder, const char *name,
                            const struct assay_fingerprint *print);
int assay_folder_remember(const struct assay_folder *folder, const char *name,
                          const struct assay_fingerprint *print, json_t *record,
                          struct assay_error *err);
void assay_folder_forget(const struct assay_folder *folder, const char *name);

/* assay_folder_install, for one of a record's `parts`. */
int assay_install_part(const struct assay_folder *folder, const json_t *part,
                       struct assay_error *err);

/* Appends the `name` and `sha256` of the file in `directory` to the record's `parts`. */
int assay_add_part(json_t *record, const char *directory, const char *name,
                   struct assay_error *err);

/* Sets the path of a part that a record lists. False if there is no such file. */
bool assay_folder_find_part(char path[PATH_MAX], const struct assay_folder *folder,
                            const json_t *part);

/* Whether the record has parts, and each is still there with that content. A recipe does not count.
 */
bool assay_folder_has_parts(const struct assay_folder *folder, const json_t *record);

bool assay_is_recipe(const json_t *part);

#endif
