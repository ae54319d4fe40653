#include "api/commands.h"
#include "api/shared/writing.h"
#include "models/open.h"

static int run(json_t **result, const struct assay_request *request, struct assay_error *err)
{
    struct assay_writing writing = {0};
    struct assay_source *source = NULL;
    struct assay_recipe recipe = {0};
    int status = -1;
    if (assay_writing_open(&writing, request, err) != 0)
        goto done;
    source = assay_open_source(request->positionals[0], err);
    if (!source)
        goto done;

    if (assay_conversion_recipe(&recipe, source, request->type, err) != 0)
        goto done;
    status = assay_write_model(result, request, &writing, source, &recipe, err);
done:
    assay_recipe_free(&recipe);
    assay_source_close(source);
    assay_writing_close(&writing);
    return status;
}

const struct assay_command assay_command_convert = {
    .name = "convert",
    .usage = "MODEL -o OUT [-t F32|F16|BF16]",
    .bit = ASSAY_IN_CONVERT,
    .least_positionals = 1,
    .most_positionals = 1,
    .run = run,
};
