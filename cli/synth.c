#include "cli/command.h"
#include "cli/written.h"

const struct command command_synth = {
    .api = &assay_command_synth,
    .summary = "Write a seeded random model, with a tokenizer learned from --text (sample)",
    .examples = "--shape llama3-8b -t Q8_0 -o llama3-8b.gguf",
    .print = print_written_model,
};
