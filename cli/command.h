/* What a command is, and what all of them do to deliver a result. */
#ifndef ASSAY_CLI_COMMAND_H
#define ASSAY_CLI_COMMAND_H

#include "api/options.h"
#include "eval/reports/report.h"
#include "eval/results.h"

struct command {
    const char *name, *usage, *summary;
    const char *details; /* a paragraph for its help; or NULL */
    const char *example; /* the arguments of one or more, a line each */
    const enum flag *flags;
    const enum flag *lists; /* see refuse_repeats */
    size_t least_positionals, most_positionals;
    int (*run)(const struct arguments *args, struct assay_error *err);
};

extern const struct command command_run, command_convert, command_quantize, command_ppl,
    command_kld, command_check, command_synth, command_tokenize, command_info, command_imatrix,
    command_edit, command_split, command_merge, command_selftest, command_generate, command_bench,
    command_report, command_cache;

bool forced(const struct arguments *args);

/* Refuses, before any work, a --json, --report or --save that cannot be written or that would
 * destroy an input. Call it for each source; `source` may be NULL. */
int check_result_paths(const struct arguments *args, const struct assay_source *source,
                       struct assay_error *err);

/* The same for one of the flags. */
int check_result_path(const struct arguments *args, const struct given *result,
                      const struct assay_source *source, struct assay_error *err);

/* Writes a report of an array of results for each use of `flag`. */
int publish(const struct arguments *args, enum flag flag, const json_t *results,
            struct assay_error *err);

int print_result(const json_t *result, assay_reporter *reporter, struct assay_error *err);

/* Writes `result` where --json and --report say, and prints it through `reporter` unless that was
 * stdout. */
int deliver(const struct arguments *args, const json_t *result, assay_reporter *reporter,
            struct assay_error *err);

#endif
