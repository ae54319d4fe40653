#include <string.h>

#include "api/commands.h"
#include "api/shared/copying.h"

static int run(json_t **result, const struct assay_request *request, struct assay_error *err)
{
    /* A shell's glob over two parts looks just like FIRST OUT. */
    if (request->positional_count == 2 && strstr(assay_base_name(request->positionals[1]), "-of-0"))
        return assay_fail(err, "%s looks like a part; give the first part alone, and -o OUT",
                          request->positionals[1]);
    return assay_copy_model(result, request, false, err);
}

const struct assay_command assay_command_merge = {
    .name = "merge",
    .usage = "FIRST-PART -o OUT",
    .bit = ASSAY_IN_MERGE,
    .least_positionals = 1,
    .most_positionals = 2,
    .run = run,
};
