#include "api/commands.h"
#include "api/shared/copying.h"

static int run(json_t **result, const struct assay_request *request, struct assay_error *err)
{
    return assay_copy_model(result, request, true, err);
}

const struct assay_command assay_command_split = {
    .name = "split",
    .usage = "FILE -o PREFIX --split-max-size SIZE",
    .bit = ASSAY_IN_SPLIT,
    .least_positionals = 1,
    .most_positionals = 2,
    .run = run,
};
