#include "cli/command.h"
#include "eval/reports/publish.h"

static int load_results(json_t *results, const struct arguments *args, struct assay_error *err)
{
    for (size_t i = 0; i < args->operand_count; i++) {
        json_t *result;
        if (assay_json_load_path(&result, args->operands[i], err) != 0)
            return -1;
        if (json_array_append_new(results, result) != 0)
            return assay_fail_machine(err, "out of memory");
        if (assay_check_result(result, err) != 0)
            return assay_fail_in(err, args->operands[i]);
    }
    return 0;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    if (args->values[FLAG_JSON])
        return assay_fail(err, "report reads JSON, and has none to write");
    for (const struct given *given = args->flags; given < args->flags + args->flag_count; given++)
        if (given->flag == FLAG_OUTPUT && (check_result_path(args, given, NULL, err) != 0 ||
                                           assay_check_report_name(given->value, err) != 0))
            return -1;
    json_t *results = json_array();
    int status = load_results(results, args, err);
    if (status == 0)
        status = args->values[FLAG_OUTPUT] ? publish(args, FLAG_OUTPUT, results, err)
                                           : deliver(args, results, assay_report_results, err);
    json_decref(results);
    return status;
}

const struct command command_report = {
    .name = "report",
    .usage = "RESULT.json... [-o FILE.html] [-o FILE.md] [-o FILE.csv]",
    .summary = "Make a report of saved results of ppl, kld, check and run",
    .example = "out/report.json more.json -o all.html -o card.md",
    .flags = (const enum flag[]){FLAG_OUTPUT, FLAG_END},
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .run = run,
};
