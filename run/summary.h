/* The result of a run of several models: one list of all their files, and of their failures. */
#ifndef ASSAY_RUN_SUMMARY_H
#define ASSAY_RUN_SUMMARY_H

#include "run/folder.h"

/* Fails if the folder has files of the summary's names that may not be replaced. */
int assay_summary_check(const struct assay_folder *folder, struct assay_error *err);

/* NULL on failure. */
json_t *assay_summary_new(size_t models, struct assay_error *err);

/* `result` is the model's, or NULL. `outcome` has no status if all went well. */
void assay_summary_add(json_t *summary, const char *model, const char *folder, const json_t *result,
                       const struct assay_error *outcome);

/* Writes summary.json and summary.md, which show none of `local_paths`; see public.h. */
int assay_summary_write(const struct assay_folder *folder, const json_t *summary,
                        const struct assay_buffer *local_paths, struct assay_error *err);

#endif
