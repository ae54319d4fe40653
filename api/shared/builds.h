/* What check and kld share when they judge llama.cpp. */
#ifndef ASSAY_API_SHARED_BUILDS_H
#define ASSAY_API_SHARED_BUILDS_H

#include "api/shared/eval_context.h"
#include "eval/check/llama_cpp/check.h"

/* Everything about a build but its folder. The trial has been read; its text may be loaded later.
 */
int read_llama(struct assay_llama *llama, const struct eval_context *eval,
               const struct arguments *args, struct assay_error *err);

/* Everything about a check but what it judges. `folder` is the build's; or NULL. `evidence` is
 * filled, and borrowed. */
int read_build_check(struct assay_build_check *check, char evidence[PATH_MAX],
                     const struct eval_context *eval, const struct arguments *args,
                     const char *folder, struct assay_error *err);

/* Records the flags, the switches and whatever else reaches the build in the result's settings. */
int describe_llama(json_t *result, const struct assay_llama *llama, struct assay_error *err);

/* `check --llama-cpp` and `check --logits`. */
int check_other_program(const struct arguments *args, struct assay_error *err);

/* `selftest --replay FILE --llama-cpp BINDIR`. */
int rerun_in_build(const struct arguments *args, struct assay_error *err);

/* Applies the gates and delivers the result of any check, then fails unless it passed. */
int deliver_check(json_t *result, const struct eval_context *eval, const struct arguments *args,
                  struct assay_error *err);

#endif
