#include "cli/writing.h"
#include "pipeline/models.h"

static int run(const struct arguments *args, struct assay_error *err)
{
    if (!args->values[FLAG_TYPE])
        return assay_fail(err, "quantize needs a type, such as -t Q8_0");
    struct assay_wishes wishes = {
        .mix = assay_mix_by_name(args->values[FLAG_TYPE], err),
        .pure = args->values[FLAG_PURE] != NULL,
        .allow_requantize = args->values[FLAG_ALLOW_REQUANTIZE] != NULL,
    };
    struct assay_source *source = wishes.mix ? assay_open_source(args->operands[0], err) : NULL;
    int status = source ? write_model(args, "quantize", source, &wishes,
                                      flag_text(args, FLAG_OUTPUT, "."), err)
                        : -1;
    assay_source_close(source);
    return status;
}

const struct command command_quantize = {
    .name = "quantize",
    .usage = "MODEL -o OUT -t TYPE",
    .summary = "Write a quantized GGUF file",
    .example = "model-BF16.gguf -t IQ4_XS -o model-IQ4_XS.gguf",
    .flags = (const enum flag[]){FLAG_OUTPUT, FLAG_TYPE, FLAG_PURE, FLAG_ALLOW_REQUANTIZE,
                                 FLAG_DRY_RUN, FLAG_END},
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
