#include "api/shared/copying.h"

static int run(const struct arguments *args, struct assay_error *err)
{
    return copy_model(args, "split", true, err);
}

const struct command command_split = {
    .name = "split",
    .usage = "FILE -o PREFIX --split-max-size SIZE",
    .summary = "Split a GGUF file into parts",
    .example = "model.gguf -o model --split-max-size 45G",
    .flags = (const enum flag[]){WRITING_FLAGS, FLAG_END},
    .least_positionals = 1,
    .most_positionals = 2,
    .run = run,
};
