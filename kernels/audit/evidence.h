/* A snapshot as a file, whose layout docs/formats.md gives. */
#ifndef ASSAY_KERNELS_AUDIT_EVIDENCE_H
#define ASSAY_KERNELS_AUDIT_EVIDENCE_H

#include "kernels/audit/snapshot.h"

/* Writes the inputs into `folder`, under a name made from them, which is left in `name`. */
int assay_evidence_save(char name[96], const struct assay_snapshot *snapshot, const char *folder,
                        struct assay_error *err);

/* Refuses an operation whose parts do not fit together. Free the snapshot even if this fails. */
int assay_evidence_load(struct assay_snapshot *snapshot, const char *path, struct assay_error *err);

#endif
