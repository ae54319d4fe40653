/* The check of a llama.cpp build as JSON, whose members docs/formats.md lists. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_RESULT_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_RESULT_H

#include "eval/check/llama_cpp/job.h"

/* NULL if memory ran out. */
json_t *assay_build_result(const struct assay_build_job *job);

/* One line on a chunk that failed: where, how often, and the workaround. */
void assay_append_build_summary(struct assay_buffer *out, const struct assay_build_job *job,
                                const struct assay_build_sweep *sweep, size_t index);

#endif
