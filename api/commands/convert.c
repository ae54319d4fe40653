#include "api/commands.h"
#include "api/shared/writing.h"
#include "base/progress.h"
#include "models/hf/caveats.h"
#include "models/open.h"

static int run(json_t **result, const struct assay_request *request, struct assay_error *err)
{
    struct assay_writing writing = {0};
    struct assay_source *source = NULL;
    int status = -1;
    if (assay_writing_open(&writing, request, err) != 0)
        goto done;
    source = assay_open_source(request->positionals[0], err);
    if (!source)
        goto done;

    const char *type = request->type;
    if (!type && source->widened) {
        assay_note("GGUF has no FP8, so the matrices become BF16; -t F32 keeps them exactly");
        assay_add_caveat(&source->keys, "The checkpoint's FP8 matrices were rounded to BF16.");
        type = "BF16";
    }
    const struct assay_recipe recipe = {.mix = type ? assay_mix_by_name(type, err) : NULL,
                                        .copy = !type};
    status = assay_write_model(result, request, &writing, source, &recipe, err);
done:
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
