#include "eval/check/controller/result.h"

#include "base/file.h"
#include "eval/check/controller/wording.h"
#include "gguf/portable.h"
#include "kernels/ops/info.h"

/* Takes the buffer's text, and frees it. */
static void set_words(json_t *object, const char *name, struct assay_buffer *words)
{
    assay_result_set_text(object, name, words->data && !words->failed ? words->data : "");
    assay_buffer_free(words);
}

static json_t *finding_json(const struct assay_check *check, const struct assay_sweep *sweep,
                            size_t index)
{
    const struct assay_chunk_check *chunk = &sweep->chunks[index];
    const struct assay_finding *finding = &chunk->finding;
    struct assay_buffer words = {0};
    json_t *object = json_pack("{sI}", "chunk", (json_int_t)index),
           *site = assay_site_json(&finding->site);
    json_object_update(object, site);
    json_decref(site);
    if (finding->cause == ASSAY_MISSCORED)
        assay_result_set_text(object, "op", assay_ops[ASSAY_OP_SCORE]->name);
    json_object_set_new(object, "repeatable",
                        finding->runs ? json_boolean(finding->repeatable) : json_null());
    assay_result_set_count(object, "runs", finding->runs);
    assay_result_set_count(object, "bad_runs", finding->bad_runs);
    assay_result_set_text(object, "cause", assay_cause_names[finding->cause]);
    assay_result_set_text(object, "sweep", sweep->label);
    json_object_set_new(object, "off", assay_switches_json(finding->setup.exec.off));
    json_object_set_new(object, "position", assay_index_json(finding->position));
    assay_result_set_real(object, "error",
                          finding->cause == ASSAY_OUT_OF_BOUND ? finding->error : NAN);
    json_object_set_new(object, "cure",
                        finding->workaround_sought ? assay_switches_json(finding->workaround)
                                                   : json_null());
    json_object_set_new(object, "evidence", json_null());
    if (finding->evidence[0]) {
        assay_buffer_printf(&words, "%s/%s", check->evidence, finding->evidence);
        set_words(object, "evidence", &words);
    }
    assay_append_reason(&words, chunk);
    set_words(object, "reason", &words);
    assay_append_summary(&words, chunk, index);
    set_words(object, "summary", &words);
    return object;
}

static json_t *headroom_json(const struct assay_sweep *sweep)
{
    json_t *array = json_array();
    const struct assay_site *site = (const struct assay_site *)sweep->sites.data;
    for (size_t i = 0; i < sweep->sites.size / sizeof *site; i++, site++) {
        if (!assay_ops[site->kind]->bound) /* its result is not activations */
            continue;
        json_t *object = assay_site_json(site);
        assay_result_set_text(object, "type", assay_types[site->type].name);
        json_object_set_new(object, "guarded", json_boolean(site->guarded));
        assay_result_set_real(object, "peak", site->peak);
        assay_result_set_real(object, "headroom", (double)ASSAY_F16_MAX / site->peak);
        json_array_append_new(array, object);
    }
    return array;
}

static json_t *kernels_json(const struct assay_check *check)
{
    json_t *ran = json_array(), *never = json_array();
    for (size_t i = 0; i < check->link->facts.kernel_count; i++)
        json_array_append_new(check->kernel_runs[i] ? ran : never,
                              json_string(check->link->facts.kernels[i]));
    return json_pack("{so so}", "ran", ran, "never_ran", never);
}

json_t *assay_check_json(const struct assay_check *check)
{

    const struct assay_sweep *sweeps = assay_sweeps(check);
    json_t *result = json_pack("{ss}", "verdict", assay_check_verdict_names[check->verdict]),
           *others = json_array(), *findings = json_array();
    for (size_t s = 0; s < assay_sweep_count(check); s++) {
        json_t *sweep = assay_sweep_json(&sweeps[s]);
        if (s == 0) {
            json_object_update(result, sweep);
        } else {
            assay_result_set_text(sweep, "name", sweeps[s].label);
            json_object_set_new(sweep, "alone", json_boolean(sweeps[s].alone));
            json_array_append(others, sweep);
        }
        json_decref(sweep);
        for (size_t index = 0; index < sweeps[s].text.count; index++)
            if (sweeps[s].chunks[index].finding.cause)
                json_array_append_new(findings, finding_json(check, &sweeps[s], index));
    }
    json_object_set_new(result, "findings", findings);
    json_object_set_new(result, "sweeps", others);
    json_object_set_new(result, "kernels", kernels_json(check));
    json_object_set_new(result, "headroom", headroom_json(sweeps));
    return result;
}
