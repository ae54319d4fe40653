/* The files that earlier runs left in the folder. A folder holds the files of one model, and they
 * all stay in its reports. */
#ifndef ASSAY_RUN_EARLIER_H
#define ASSAY_RUN_EARLIER_H

#include "run/state.h"

/* Refuses a folder that has another model's files, and adds this model's other files to the run's.
 */
int assay_run_add_earlier(struct assay_run_state *run, struct assay_error *err);

#endif
