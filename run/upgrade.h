/* Opening a run's folder, and the migration of one of assay 0.1.0, whose claims were empty files.
 * The migration may be done again after an interruption, or by several processes at once. */
#ifndef ASSAY_RUN_UPGRADE_H
#define ASSAY_RUN_UPGRADE_H

#include "run/folder.h"

/* Makes the folder if need be, and brings what an earlier version left there up to date. */
int assay_folder_open(struct assay_folder *folder, const char *path, bool replace,
                      struct assay_error *err);

#endif
