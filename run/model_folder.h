/* In a run of several models, each has a folder of its own inside the run's. */
#ifndef ASSAY_RUN_MODEL_FOLDER_H
#define ASSAY_RUN_MODEL_FOLDER_H

#include "base/file.h"

/* The folder in `parent` with the model's name, less its owner, its revision and its ending. */
int assay_name_model_folder(char folder[PATH_MAX], const char *parent, const char *model,
                            struct assay_error *err);

/* One spelling for a folder, which need not exist yet. Links are followed as far as there are any.
 */
void assay_canonical_folder(char out[PATH_MAX], const char *folder);

#endif
