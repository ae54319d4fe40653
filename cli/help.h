/* The commands as people and shells learn of them: --help, the manual page and completion. All are
 * made from the tables that the parser uses. */
#ifndef ASSAY_CLI_HELP_H
#define ASSAY_CLI_HELP_H

#include <stdio.h>

#include "cli/command.h"

/* NULL, with a suggestion in `err`, if there is none. */
const struct command *find_command(const char *name, struct assay_error *err);

void print_overview(FILE *out);
void print_help(const struct command *command);

/* In roff. */
void print_manual(void);

/* The words that may follow `previous` in the command `name`, or the commands if that is NULL. */
void print_completions(const char *name, const char *previous);

#endif
