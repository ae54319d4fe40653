#include "cli/command.h"

const struct command command_check = {
    .api = &assay_command_check,
    .summary = "Judge our GPU kernels, or a llama.cpp build, against the exact CPU baseline",
    .examples = "model-Q8_0.gguf --kv int8 --chunks 64 --thorough\n"
                "model-F16.gguf --llama-cpp llama.cpp/build/bin -- -ngl 99",
    .print = assay_report_check,
};
