/* Keeping a run's folder true when `assay edit` replaces one of its files. The records, the sums,
 * the reports and the card follow the edit. The claim does not, so no later run replaces the edited
 * file unless it is forced to. */
#ifndef ASSAY_RUN_EDITING_H
#define ASSAY_RUN_EDITING_H

#include "run/folder.h"

/* Start from {0}, and close it whatever happens. */
struct assay_folder_edit {
    struct assay_folder folder;
    const char *path; /* NULL if it is in no run's folder */
    struct assay_file_state {
        char sha256[65];
        uint64_t bytes;
        struct assay_fingerprint measured_keys; /* those that figures depend on */
    } before;
};

/* Before the file at `path` is replaced. Waits for a run that is at work in its
 * folder. */
int assay_folder_edit_begin(struct assay_folder_edit *edit, const char *path,
                            struct assay_error *err);

/* Once it has been. */
int assay_folder_edit_end(struct assay_folder_edit *edit, struct assay_error *err);
void assay_folder_edit_close(struct assay_folder_edit *edit);

#endif
