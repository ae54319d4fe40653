/* The two ends of a run in several processes: doing one task, and making the run's result from the
 * records that the tasks left. */
#ifndef ASSAY_API_RUN_STAGES_H
#define ASSAY_API_RUN_STAGES_H

#include "api/run/model_list.h"
#include "run/folder.h"

/* Does what --task names. Only the report has a result. */
int assay_do_task(json_t **result, struct assay_task_option task,
                  const struct assay_model_list *list, const struct assay_folder *folder,
                  struct assay_error *err);

/* `last` is the stage that the tasks reached: after ASSAY_MAKE each model's reports are still to be
 * written, and after ASSAY_WHOLE_RUN they are not. */
int assay_conclude_run(json_t **result, enum assay_run_stage last,
                       const struct assay_model_list *list, const struct assay_folder *folder,
                       struct assay_error *err);

#endif
