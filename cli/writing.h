/* What the commands that write one model share. */
#ifndef ASSAY_CLI_WRITING_H
#define ASSAY_CLI_WRITING_H

#include "cli/command.h"
#include "quantize/plan.h"

/* Writes `source` as `wishes` say to `where`, or only lists the plan with --dry-run, and delivers
 * the result as that of `command`. */
int write_model(const struct arguments *args, const char *command,
                const struct assay_source *source, const struct assay_wishes *wishes,
                const char *where, struct assay_error *err);

#endif
