/* A plan lists the models of a run, one to a line, each with flags of its own:
 *
 *   hf:OWNER/NAME -t Q4_K_M,Q8_0     # a comment
 *   "my models/base.gguf" --bpw 3.2
 *
 * Quotes of either kind keep a word together, and nothing else is special. Flags and hf: may have
 * any letter case. */
#ifndef ASSAY_RUN_PLAN_FILE_H
#define ASSAY_RUN_PLAN_FILE_H

#include "base/memory.h"

struct assay_plan_line {
    size_t number;       /* in the file, from 1 */
    size_t start, count; /* its words: where the first is, and how many follow one another */
};

/* Start from {0}, and free it whatever happens. */
struct assay_plan_file {
    struct assay_buffer text;
    struct assay_buffer words; /* each with a terminator */
    struct assay_buffer lines; /* those that have words */
};

int assay_plan_file_read(struct assay_plan_file *plan, const char *path, struct assay_error *err);
void assay_plan_file_free(struct assay_plan_file *plan);

#endif
