#include "cli/command.h"
#include "cli/written.h"

const struct command command_merge = {
    .api = &assay_command_merge,
    .summary = "Join the parts of a split GGUF file",
    .examples = "model-00001-of-00003.gguf -o model.gguf",
    .print = print_written_files,
};
