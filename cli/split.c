#include "cli/command.h"
#include "cli/written.h"

const struct command command_split = {
    .api = &assay_command_split,
    .summary = "Split a GGUF file into parts",
    .examples = "model.gguf -o model --split-max-size 45G",
    .print = print_written_files,
};
