#include "base/progress.h"
#include "api/shared/writing.h"
#include "models/hf/caveats.h"
#include "models/open.h"

static int run(const struct arguments *args, struct assay_error *err)
{
    const char *type = args->values[FLAG_TYPE];
    struct assay_recipe recipe = {.mix = type ? assay_mix_by_name(type, err) : NULL, .copy = !type};
    if (type && (!recipe.mix || assay_is_quantized(&assay_types[recipe.mix->base])))
        return assay_fail(
            err, "convert writes F32, F16 or BF16, not '%s'; quantize writes the other types",
            type);
    struct writing writing = {0};
    struct assay_source *source = writing_open(&writing, args, err) == 0
                                      ? assay_open_source(args->positionals[0], err)
                                      : NULL;
    if (source && source->widened && !type) {
        assay_note("GGUF has no FP8, so the matrices become BF16; -t F32 keeps them exactly");
        assay_add_caveat(&source->keys, "The checkpoint's FP8 matrices were rounded to BF16.");
        recipe = (struct assay_recipe){.mix = assay_mix_by_name("BF16", err)};
    }
    int status = source ? write_model(args, "convert", source, writing.request, &recipe, err) : -1;
    assay_source_close(source);
    writing_close(&writing);
    return status;
}

const struct command command_convert = {
    .name = "convert",
    .usage = "MODEL -o OUT [-t F32|F16|BF16]",
    .summary = "Convert a checkpoint to GGUF, by default in its own precision",
    .example = "hf:openai-community/gpt2 -o gpt2.gguf\n"
               "checkpoint/ -t F16 --split-max-size 45G -o out/",
    .flags = (const enum flag[]){WRITING_FLAGS, FLAG_TYPE, FLAG_DRY_RUN, FLAG_END},
    .least_positionals = 1,
    .most_positionals = 1,
    .run = run,
};
