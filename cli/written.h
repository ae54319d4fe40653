/* How the commands that write GGUF files print their results. */
#ifndef ASSAY_CLI_WRITTEN_H
#define ASSAY_CLI_WRITTEN_H

#include "eval/reports/report.h"

assay_reporter print_written_model; /* convert, quantize and synth */
assay_reporter print_written_files; /* edit, split and merge */

#endif
