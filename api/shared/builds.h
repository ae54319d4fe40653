/* What check and kld share when they judge a build of llama.cpp. */
#ifndef ASSAY_API_SHARED_BUILDS_H
#define ASSAY_API_SHARED_BUILDS_H

#include "api/shared/eval_context.h"
#include "eval/check/llama_cpp/check.h"

/* How to run the build in `folder`. It borrows the text of `eval`, which may be loaded later. The
 * first of `eval`'s caches becomes the one that the build's flags ask for. */
int assay_configure_build(struct assay_llama *llama, struct assay_eval_context *eval,
                          const char *folder, struct assay_error *err);

/* Everything about a check but what it judges. `folder` is the build's; or NULL. `evidence` is
 * filled, and borrowed. */
int assay_configure_build_check(struct assay_build_check *check, char evidence[PATH_MAX],
                                const struct assay_eval_context *eval, const char *folder,
                                struct assay_error *err);

/* Records the flags, the switches and whatever else reaches the build in the result's settings. */
int assay_describe_build(json_t *result, const struct assay_llama *llama, struct assay_error *err);

#endif
