/* What each piece of a run's work depends on. Fingerprints are made of content and settings. No
 * path enters one, and no device: the work of one device serves another. */
#ifndef ASSAY_RUN_FINGERPRINTS_H
#define ASSAY_RUN_FINGERPRINTS_H

#include "run/state.h"

/* Sets the run's fingerprints, and the settings of each of the job's files. */
int assay_run_take_fingerprints(struct assay_run_state *run, struct assay_error *err);

/* Whether a record is of a file that was made with the settings of `file`. */
bool assay_record_has_settings(const json_t *record, const struct assay_run_file *file,
                               const struct assay_run_state *run);

void assay_fingerprint_add_keys(struct assay_fingerprint *print, const struct assay_keys *keys);

#endif
