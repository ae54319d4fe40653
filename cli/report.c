#include "cli/command.h"
#include "eval/reports/publish.h"

/* The report goes to the terminal only if it goes to no file. */
static void print(struct assay_document *document, const json_t *result)
{
    if (assay_json_real(result, "reports") == 0)
        assay_report_results(document, json_object_get(result, "results"));
}

const struct command command_report = {
    .api = &assay_command_report,
    .summary = "Make a report of saved results of ppl, kld, check and run; merge their shards",
    .examples = "out/report.json more.json -o all.html -o card.md\n"
                "shard-*.json --json whole.json --max-kld 0.05",
    .print = print,
};
