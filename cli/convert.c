#include "cli/writing.h"
#include "pipeline/models.h"

static int run(const struct arguments *args, struct assay_error *err)
{
    struct assay_wishes wishes = {0};
    const char *type = args->values[FLAG_TYPE];
    if (type) {
        wishes.mix = assay_mix_by_name(type, err);
        if (!wishes.mix || assay_is_quantized(&assay_types[wishes.mix->base]))
            return assay_fail(
                err, "convert writes F32, F16 or BF16, not '%s'; quantize writes the other types",
                type);
    }
    struct assay_source *source = assay_open_source(args->operands[0], err);
    int status = source ? write_model(args, "convert", source, &wishes,
                                      flag_text(args, FLAG_OUTPUT, "."), err)
                        : -1;
    assay_source_close(source);
    return status;
}

const struct command command_convert = {
    .name = "convert",
    .usage = "MODEL -o OUT [-t F32|F16|BF16]",
    .summary = "Convert a checkpoint to GGUF, by default in its own precision",
    .example = "hf:openai-community/gpt2 -o gpt2.gguf",
    .flags = (const enum flag[]){FLAG_OUTPUT, FLAG_TYPE, FLAG_DRY_RUN, FLAG_END},
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
