#include <string.h>

#include "api/shared/copying.h"

static int run(const struct arguments *args, struct assay_error *err)
{
    /* A shell's glob over two parts looks just like FIRST OUT. */
    if (args->positional_count == 2 && strstr(assay_base_name(args->positionals[1]), "-of-0"))
        return assay_fail(err, "%s looks like a part; give the first part alone, and -o OUT",
                          args->positionals[1]);
    return copy_model(args, "merge", false, err);
}

const struct command command_merge = {
    .name = "merge",
    .usage = "FIRST-PART -o OUT",
    .summary = "Join the parts of a split GGUF file",
    .example = "model-00001-of-00003.gguf -o model.gguf",
    .flags = (const enum flag[]){WRITING_FLAGS, FLAG_END},
    .least_positionals = 1,
    .most_positionals = 2,
    .run = run,
};
