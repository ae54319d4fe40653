/* The ways in which a check runs a llama.cpp build: batch sizes, caches and contexts. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_SWEEPS_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_SWEEPS_H

#include "eval/check/llama_cpp/job.h"

/* Fills the job's list of sweeps. */
int assay_plan_build_sweeps(struct assay_build_job *job, struct assay_error *err);

#endif
