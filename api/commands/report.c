/* Loads results, and merges those that are shards. results.h writes the reports. */
#include "api/commands.h"
#include "api/shared/eval_context.h"
#include "eval/reports/cells.h"
#include "eval/reports/publish.h"
#include "eval/shards/merge.h"

static int load_results(json_t *results, json_t *shards, const struct assay_request *request,
                        struct assay_error *err)
{
    for (size_t i = 0; i < request->positional_count; i++) {
        json_t *result;
        if (assay_json_load_path(&result, request->positionals[i], err) != 0)
            return -1;
        if (json_array_append_new(json_object_get(result, "shard") ? shards : results, result) != 0)
            return assay_fail_machine(err, "out of memory");
        if (assay_check_result(result, err) != 0)
            return assay_fail_in(err, request->positionals[i]);
    }
    return 0;
}

/* Leaves `*merged` NULL if there are no shards. */
static int merge(json_t **merged, const json_t *shards, const struct assay_request *request,
                 struct assay_error *err)
{
    static const struct assay_field for_shards[] = {
        ASSAY_FIELD(json), ASSAY_FIELD(gate_limits), {0}};
    static const struct assay_field for_kld[] = {ASSAY_FIELD(gate_limits), {0}};
    if (!json_array_size(shards))
        return assay_refuse(request->arguments, for_shards, "report unless it merges shards", err);
    *merged = assay_merge_shards(shards, err);
    if (!*merged)
        return -1;
    if (strcmp(text_of(*merged, "command"), "ppl") == 0)
        return assay_refuse(request->arguments, for_kld, "the shards of ppl", err);
    const struct assay_gates gates = assay_request_gates(request);
    assay_apply_gates(*merged, &gates);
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
    if (!finite)
        return assay_fail_check(err, "some chunks have figures that are not finite");
    return assay_require_gates(merged, err);
}

static int run(json_t **result, const struct assay_request *request, struct assay_error *err)
{
    json_t *results = json_array(), *shards = json_array(), *merged = NULL;
    int status = -1;
    if (assay_check_result_paths(request, NULL, err) != 0 ||
        load_results(results, shards, request, err) != 0 ||
        merge(&merged, shards, request, err) != 0)
        goto done;
    if (merged)
        json_array_append(results, merged);
    json_t *members = json_pack("{sO sO? sI}", "results", results, "merged", merged, "reports",
                                (json_int_t)request->reports.count);
    if (assay_finish_result(result, json_object(), members, err) != 0)
        goto done;
    status = merged ? judge(merged, err) : 0;
done:
    json_decref(merged);
    json_decref(shards);
    json_decref(results);
    return status;
}

const struct assay_command assay_command_report = {
    .name = "report",
    .usage = "RESULT.json... [-o FILE.html] [-o FILE.md] [-o FILE.csv]",
    .bit = ASSAY_IN_REPORT,
    .least_positionals = 1,
    .most_positionals = SIZE_MAX,
    .run = run,
};
