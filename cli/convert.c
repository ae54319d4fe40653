#include "cli/command.h"
#include "cli/written.h"

const struct command command_convert = {
    .api = &assay_command_convert,
    .summary = "Convert a checkpoint to GGUF, by default in its own precision",
    .examples = "hf:openai-community/gpt2 -o gpt2.gguf\n"
                "checkpoint/ -t F16 --split-max-size 45G -o out/\n"
                "hf:google/gemma-3-4b-it --mmproj -t F16 -o out/",
    .print = print_written_model,
};
