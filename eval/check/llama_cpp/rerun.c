#include "eval/check/llama_cpp/rerun.h"

#include <math.h>
#include <stdio.h>

#include "eval/check/llama_cpp/coverage.h"
#include "eval/check/llama_cpp/process.h"
#include "eval/check/llama_cpp/saved_graph.h"
#include "eval/check/sweep.h"
#include "eval/results.h"
#include "probe/saved_format.h"

static json_t *finding_json(const struct assay_build_fault *fault)
{
    struct assay_buffer reason = {0}, summary = {0};
    assay_append_fault_reason(&reason, fault);
    assay_append_fault(&summary, fault);
    json_t *finding = assay_fault_json(fault);
    assay_result_set_text(finding, "cause", assay_cause_names[fault->cause]);
    assay_result_set_count(finding, "runs", fault->found.runs);
    assay_result_set_count(finding, "bad_runs", fault->found.bad_runs);
    assay_result_set_text(finding, "reason", reason.failed ? "" : reason.data);
    assay_result_set_text(finding, "summary", summary.failed ? "" : summary.data);
    assay_buffer_free(&reason);
    assay_buffer_free(&summary);
    return finding;
}

/* The probe ends the build before any logits are written, so only the page tells what happened. */
static int conclude(json_t **result, const struct assay_build_run *run, struct assay_error *err)
{
    const struct assay_probe_page *page = run->probe.page;
    const char *folder = run->llama.folder;
    const bool has_run = page->evaluations > 0;
    if (page->problem[0])
        return assay_fail_machine(err, "%s: %s", folder, page->problem);
    if (!page->started)
        return assay_fail_machine(err,
                                  "%s is a static build, or did not start; a saved graph needs "
                                  "one made with -DBUILD_SHARED_LIBS=ON",
                                  folder);
    if (!has_run && page->activity == ASSAY_IN_PROBE)
        return assay_fail_machine(err, "%s cannot make the saved graph: it %s", folder,
                                  run->detail);

    struct assay_build_fault fault = assay_fault_of(page->findings);
    if (!has_run) {
        fault = (struct assay_build_fault){
            .cause = run->crash_or_hang == ASSAY_HANG ? ASSAY_HANG : ASSAY_CRASH,
            .found = {.site = page->site, .error = NAN, .runs = 1, .bad_runs = 1}};
        memcpy(fault.detail, run->detail, sizeof fault.detail);
    }
    const bool failed = !has_run || page->finding_count;
    *result = assay_coverage_json(page);
    if (!failed && !(assay_json_real(json_object_get(*result, "replay"), "without_reference") == 0))
        return assay_fail_machine(err, "%s has no reference for the saved graph", folder);
    assay_result_set_text(*result, "verdict", failed ? "fail" : "pass");
    json_object_set_new(*result, "findings",
                        failed ? json_pack("[o]", finding_json(&fault)) : json_array());
    return 0;
}

int assay_rerun_graph(json_t **result, const char *path, const char *folder, const char *device,
                      double timeout, struct assay_error *err)
{
    const struct assay_type *half = &assay_types[ASSAY_F16];
    const struct assay_buffer no_text = {.data = (char *)""};
    struct assay_buffer graph = {0};
    struct assay_probe_plan plan = {.task = ASSAY_PROBE_RERUN};
    struct assay_build_run run = {.llama = {.folder = folder,
                                            .model = "/dev/null",
                                            .text = &no_text,
                                            .context = 64,
                                            .kv = {.keys = half, .values = half},
                                            .timeout = timeout,
                                            .probe = &run.probe}};
    struct assay_kv kv;
    *result = NULL;
    int status = -1;
    if (assay_saved_graph_read(&graph, path, err) != 0 ||
        assay_llama_check(&kv, &run.llama, 0, err) != 0)
        goto done;
    snprintf(plan.device, sizeof plan.device, "%s",
             device ? device : ((const struct assay_saved_header *)graph.data)->backend);
    if (assay_probe_open(&run.probe, plan, NULL, NULL, err) != 0 ||
        assay_probe_write_data(&run.probe, &graph, err) != 0)
        goto done;
    assay_buffer_free(&graph); /* the build has its own copy */

    assay_build_end(&run, assay_llama_start(&run.process, &run.llama, 0, err), err);
    status = conclude(result, &run, err);
done:
    assay_buffer_free(&graph);
    assay_build_close(&run);
    return status;
}
