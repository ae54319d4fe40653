#include "cli/command.h"
#include "cli/written.h"

const struct command command_quantize = {
    .api = &assay_command_quantize,
    .summary = "Write a quantized GGUF file",
    .examples = "model-BF16.gguf -t IQ3_XXS --calib calibration.txt -o model-IQ3_XXS.gguf\n"
                "model-BF16.gguf --size 4.5GiB --effort best -o model.gguf\n"
                "--imatrix imatrix.gguf model-BF16.gguf model-Q4_K_M.gguf Q4_K_M",
    .print = print_written_model,
};
