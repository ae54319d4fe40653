/* The search for a workaround: the smallest set of switches with which a failure goes away. It runs
 * in the user's process, for assay's own kernels and for llama.cpp builds. */
#ifndef ASSAY_EVAL_CHECK_WORKAROUND_H
#define ASSAY_EVAL_CHECK_WORKAROUND_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* Whether the failure is gone with the switches in `set`. */
typedef int assay_workaround_test(bool *passes, void *context, unsigned set,
                                  struct assay_error *err);

/* Tries each of the `candidates` alone, the `likeliest` first; then all together and, if that
 * passes, their other subsets from the smallest up. `*workaround` is 0 if there is none. */
int assay_smallest_workaround(unsigned *workaround, unsigned candidates, unsigned likeliest,
                              assay_workaround_test *attempt, void *context,
                              struct assay_error *err);

/* The runs that a workaround must pass, for a fault that struck `bad` of `runs` times
 * (base/odds.h): from 2 to 100. */
size_t assay_runs_to_clear(size_t bad, size_t runs);

#endif
