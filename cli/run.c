#include "cli/command.h"
#include "eval/reports/cells.h"

static void print_slurm_jobs(struct assay_document *document, const json_t *result)
{
    const json_t *job;
    size_t index;
    assay_table_begin(document, "lrr", "stage|job|tasks");
    json_array_foreach (json_object_get(result, "jobs"), index, job) {
        assay_cell(document, "%s", text_of(job, "stage"));
        number_cell(document, "%.0f", job, "id");
        number_cell(document, "%.0f", job, "tasks");
    }
    assay_table_end(document);
    assay_paragraph(
        document,
        "Submitted. The logs go to %s, and the last job fails if any part of the run did.",
        text_of(result, "logs"));
}

static void print(struct assay_document *document, const json_t *result)
{
    if (json_object_get(result, "jobs"))
        print_slurm_jobs(document, result);
    else
        assay_report_run(document, result);
}

const struct command command_run = {
    .api = &assay_command_run,
    .summary = "Convert, quantize, measure, check and report; run again, it resumes",
    .details =
        "Without -t it makes " ASSAY_DEFAULT_MIXES ".\n"
        "Every type below 8 bits is calibrated, at the normal effort and on text that the model\n"
        "writes; --effort fast does without.",
    .examples =
        "hf:HuggingFaceTB/SmolLM2-135M-Instruct -t Q8_0,IQ4_NL --kv f16,int8 -o out\n"
        "a.gguf b.gguf -t Q4_K_M,3.2bpw --calib calibration.txt --device cuda:0,cuda:1 -o out\n"
        "--plan models.plan -o out --slurm -- --gres=gpu:1 --time=2:00:00",
    .print = print,
};
