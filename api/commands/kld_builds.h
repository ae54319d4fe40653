/* `kld --llama-cpp`: builds of llama.cpp against our engine and each other, or only against each
 * other if our engine cannot run the model. */
#ifndef ASSAY_API_COMMANDS_KLD_BUILDS_H
#define ASSAY_API_COMMANDS_KLD_BUILDS_H

#include "api/request.h"

int assay_compare_builds(json_t **result, const struct assay_request *request,
                         struct assay_error *err);

#endif
