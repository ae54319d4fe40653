#include "cli/command.h"

const struct command command_ppl = {
    .api = &assay_command_ppl,
    .summary = "Measure perplexity, in total and for each chunk",
    .examples = "model.gguf --kv int8 --chunks 100\n"
                "model.gguf --save model.run\n"
                "model.gguf --shard 0/4 --json shard-0.json",
    .print = assay_report_ppl,
};
