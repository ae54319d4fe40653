/* Where the `assay` program is. Workers and tasks are that program, started again. */
#ifndef ASSAY_BASE_PROGRAM_H
#define ASSAY_BASE_PROGRAM_H

#include <limits.h>

#include "base/error.h"

/* In the program this is /proc/self/exe, which outlives an upgrade of the file. In libassay it is
 * the program that was built, installed or bundled with the library. */
int assay_find_program(char path[PATH_MAX], struct assay_error *err);

#endif
