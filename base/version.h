/* Which build this is. */
#ifndef ASSAY_BASE_VERSION_H
#define ASSAY_BASE_VERSION_H

extern const char *const assay_version_text, *const assay_compiler;

/* NULL if the source was not a git checkout. */
extern const char *const assay_commit;

#endif
