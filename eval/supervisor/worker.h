/* The main function of the worker process, `assay worker`, which only a supervisor starts. It opens
 * the device, and hands each request to the check worker or to the self-test. */
#ifndef ASSAY_EVAL_SUPERVISOR_WORKER_H
#define ASSAY_EVAL_SUPERVISOR_WORKER_H

#include "base/error.h"

/* Answers requests until the supervisor hangs up. */
int assay_worker_main(struct assay_error *err);

#endif
