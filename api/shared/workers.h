/* What the commands that supervise a worker share. */
#ifndef ASSAY_API_SHARED_WORKERS_H
#define ASSAY_API_SHARED_WORKERS_H

#include "cli/command.h"
#include "eval/supervisor/supervisor.h"

#define WATCHING_FLAGS FLAG_REPEAT, FLAG_TIMEOUT, FLAG_COREDUMP, FLAG_EVIDENCE

/* Of the watchdog, in seconds. */
int read_timeout(double *timeout, const struct arguments *args, struct assay_error *err);

/* The folder of --evidence. */
int read_evidence(char evidence[PATH_MAX], const struct arguments *args, struct assay_error *err);

/* Sets all of a supervisor that those flags decide, and --repeat. */
int read_watching(struct assay_supervisor *supervisor, size_t *repeat, const struct arguments *args,
                  struct assay_error *err);

/* `spec` is what --device says. */
int set_worker_device(struct assay_supervisor *supervisor, const char *spec,
                      struct assay_error *err);

#endif
