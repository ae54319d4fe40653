/* What check and selftest share: the options of a worker process and its watchdog. */
#ifndef ASSAY_API_SHARED_WORKERS_H
#define ASSAY_API_SHARED_WORKERS_H

#include "api/request.h"
#include "eval/supervisor/supervisor.h"

/* The folder of --evidence, or its default. */
int assay_evidence_folder(char folder[PATH_MAX], const struct assay_request *request,
                          struct assay_error *err);

/* Makes a supervisor, not yet open, by --timeout, --coredump and --evidence. */
int assay_configure_supervisor(struct assay_supervisor *supervisor,
                               const struct assay_request *request, struct assay_error *err);

/* `device` is what --device says. A worker's "auto" is the first GPU, and never the CPU. */
int assay_set_worker_device(struct assay_supervisor *supervisor, const char *device,
                            struct assay_error *err);

#endif
