/* The process that does a supervisor's device work: `assay worker`, which is not for people to run.
 */
#ifndef ASSAY_EVAL_SUPERVISOR_WORKER_H
#define ASSAY_EVAL_SUPERVISOR_WORKER_H

#include "base/error.h"

/* Answers requests until the supervisor hangs up. */
int assay_worker_main(struct assay_error *err);

#endif
