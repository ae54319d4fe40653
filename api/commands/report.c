#include "api/shared/eval_context.h"
#include "eval/reports/cells.h"
#include "eval/reports/publish.h"
#include "eval/shards/merge.h"

static int load_results(json_t *results, json_t *shards, const struct arguments *args,
                        struct assay_error *err)
{
    for (size_t i = 0; i < args->positional_count; i++) {
        json_t *result;
        if (assay_json_load_path(&result, args->positionals[i], err) != 0)
            return -1;
        if (json_array_append_new(json_object_get(result, "shard") ? shards : results, result) != 0)
            return assay_fail_machine(err, "out of memory");
        if (assay_check_result(result, err) != 0)
            return assay_fail_in(err, args->positionals[i]);
    }
    return 0;
}

/* Fails as the command would have, run whole. */
static int judge(const json_t *merged, struct assay_error *err)
{
    const json_t *base = json_object_get(merged, "base"), *candidate;
    size_t index;
    if (strcmp(text_of(merged, "command"), "check") == 0)
        return assay_require_pass(merged, err);
    bool finite = assay_json_member(base ? base : merged, "ppl");
    json_array_foreach (candidates_of(merged), index, candidate)
        finite &= assay_json_member(candidate, "ppl") != NULL;
    return finite ? assay_require_gates(merged, err)
                  : assay_fail_check(err, "some chunks have figures that are not finite");
}

static int merge(json_t **merged, const json_t *shards, const struct arguments *args,
                 struct assay_error *err)
{
    static const enum flag for_shards[] = {FLAG_JSON, GATE_FLAGS, FLAG_END},
                           gate_flags[] = {GATE_FLAGS, FLAG_END};
    struct assay_gates gates = {0};
    if (!json_array_size(shards))
        return refuse_flags(args, for_shards, "report unless it merges shards", err);
    if (read_gates(&gates, args, err) != 0)
        return -1;
    *merged = assay_merge_shards(shards, err);
    if (!*merged)
        return -1;
    if (strcmp(text_of(*merged, "command"), "ppl") == 0)
        return refuse_flags(args, gate_flags, "the shards of ppl", err);
    assay_apply_gates(*merged, &gates);
    return 0;
}

static int write_reports(const json_t *results, const json_t *merged, const struct arguments *args,
                         struct assay_error *err)
{
    const char *json = args->values[FLAG_JSON];
    if ((json && assay_json_write(json, merged, forced(args), err) != 0) ||
        publish(args, FLAG_OUTPUT, results, err) != 0)
        return -1;
    return args->values[FLAG_OUTPUT] || (json && strcmp(json, "-") == 0)
               ? 0
               : print_result(results, assay_report_results, err);
}

static int run(const struct arguments *args, struct assay_error *err)
{
    for (const struct given *given = args->flags; given < args->flags + args->flag_count; given++)
        if (given->flag == FLAG_OUTPUT && (check_result_path(args, given, NULL, err) != 0 ||
                                           assay_check_report_name(given->value, err) != 0))
            return -1;
    json_t *results = json_array(), *shards = json_array(), *merged = NULL;
    int status = -1;
    if (check_result_paths(args, NULL, err) == 0 && load_results(results, shards, args, err) == 0 &&
        merge(&merged, shards, args, err) == 0) {
        json_array_append(results, merged);
        status = write_reports(results, merged, args, err);
    }
    if (status == 0 && merged)
        status = judge(merged, err);
    json_decref(merged);
    json_decref(shards);
    json_decref(results);
    return status;
}

const struct command command_report = {
    .name = "report",
    .usage = "RESULT.json... [-o FILE.html] [-o FILE.md] [-o FILE.csv]",
    .summary = "Make a report of saved results of ppl, kld, check and run; merge their shards",
    .example = "out/report.json more.json -o all.html -o card.md\n"
               "shard-*.json --json whole.json --max-kld 0.05",
    .flags = (const enum flag[]){FLAG_OUTPUT, GATE_FLAGS, FLAG_END},
    .lists = (const enum flag[]){FLAG_OUTPUT, FLAG_END},
    .least_positionals = 1,
    .most_positionals = SIZE_MAX,
    .run = run,
};
