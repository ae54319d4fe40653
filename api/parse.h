/* From arguments to a typed request, by the table of options. */
#ifndef ASSAY_API_PARSE_H
#define ASSAY_API_PARSE_H

#include "api/arguments.h"

/* Checks each value and fills in the defaults. Whether the options go together is for the command
 * to say. Borrows `arguments`. Free the request even if this fails. */
int assay_request_parse(struct assay_request *request, const struct assay_command *command,
                        const struct assay_arguments *arguments, struct assay_error *err);
void assay_request_free(struct assay_request *request);

/* Fails unless `text` is a value of that row. */
int assay_check_value(const struct assay_option *option, const char *text, struct assay_error *err);

/* Fails, with the command's usage, unless there are so many positional arguments. */
int assay_require_positionals(const struct assay_command *command, size_t count, size_t least,
                              size_t most, struct assay_error *err);

#endif
