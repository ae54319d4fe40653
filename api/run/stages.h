/* A run in several processes. Each task leaves its outcome as a record in the run's folder, from
 * which the last makes the result. */
#ifndef ASSAY_API_RUN_STAGES_H
#define ASSAY_API_RUN_STAGES_H

#include "api/run/model_list.h"
#include "run/folder.h"

/* Start from {0} but for `args`. */
struct staging {
    const struct arguments *args;
    struct model_list model_list;
    struct assay_folder folder;
};

/* Does what --task names. */
int do_task(const struct staging *run, struct assay_error *err);

/* Before a task starts, and if it ends without a word. `failure` may be NULL. */
int set_outcome(const struct staging *run, const char *stage, size_t index,
                const struct assay_error *failure, struct assay_error *err);

/* Delivers the run's result. Unless each model was run `whole`, this writes their reports. */
int conclude(const struct staging *run, bool whole, struct assay_error *err);

#endif
