#include "base/version.h"

#include <stddef.h>

#include "base/commit.inc"
#include "config.h"

const char *const assay_version_text = PACKAGE_VERSION;
const char *const assay_commit = sizeof ASSAY_COMMIT > 1 ? ASSAY_COMMIT : NULL;

#ifdef __clang__
const char *const assay_compiler = __VERSION__;
#else
const char *const assay_compiler = "GCC " __VERSION__;
#endif
