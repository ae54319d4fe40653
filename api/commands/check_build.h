/* `check --llama-cpp` and `check --logits`. */
#ifndef ASSAY_API_COMMANDS_CHECK_BUILD_H
#define ASSAY_API_COMMANDS_CHECK_BUILD_H

#include "api/request.h"

int assay_run_build_check(json_t **result, const struct assay_request *request,
                          struct assay_error *err);

#endif
