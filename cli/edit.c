#include "cli/command.h"
#include "cli/written.h"

const struct command command_edit = {
    .api = &assay_command_edit,
    .summary = "Change the metadata of GGUF files, leaving their tensors as they are",
    .examples = "out/*.gguf --chat-template fixed.jinja --set general.license=mit --in-place",
    .print = print_written_files,
};
