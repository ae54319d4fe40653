/* The files that a fault leaves for a report to llama.cpp: a saved graph, a file for
 * test-backend-ops, and Markdown to paste. The Markdown names none of the user's folders. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_EVIDENCE_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_EVIDENCE_H

#include "eval/check/llama_cpp/job.h"

/* Names the fault's files, and writes the graph that `probe` has saved, unless `probe` is NULL. */
int assay_save_graph(struct assay_build_fault *fault, const struct assay_build_job *job,
                     const struct assay_probe *probe, struct assay_error *err);

/* Writes the other two files. */
int assay_save_report(const struct assay_build_fault *fault, const struct assay_build_job *job,
                      const struct assay_build_sweep *sweep, const char *summary,
                      struct assay_error *err);

#endif
