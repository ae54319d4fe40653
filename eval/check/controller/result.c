#include "eval/check/controller/result.h"

#include "base/file.h"
#include "eval/check/controller/wording.h"
#include "eval/check/verdict.h"
#include "gguf/portable.h"
#include "kernels/ops/info.h"

const char *const assay_cause_names[] = {
    NULL,        "out-of-bound", "bits-differ", "not-finite", "batch-matters",
    "misscored", "unexplained",  "wrong-graph", "crash",      "hang"};
const char *const assay_check_verdict_names[] = {"pass", "fail", "incomplete"};

static json_t *index_or_null(long index)
{
    return index >= 0 ? json_integer(index) : json_null();
}

/* Takes the buffer's text, and frees it. */
static void set_words(json_t *object, const char *name, struct assay_buffer *words)
{
    assay_result_set_text(object, name, words->data && !words->failed ? words->data : "");
    assay_buffer_free(words);
}

static json_t *site_json(const struct assay_site *site)
{
    bool known = site->known;
    return json_pack("{so ss? so ss?}", "layer", index_or_null(known ? site->layer : -1), "op",
                     known ? assay_ops[site->kind]->name : NULL, "tensor",
                     known ? assay_json_string(assay_string_of(site->name)) : json_null(), "kernel",
                     known ? site->kernel : NULL);
}

static json_t *finding_json(const struct assay_check *check, const struct assay_sweep *sweep,
                            size_t index)
{
    const struct assay_chunk_check *chunk = &sweep->chunks[index];
    const struct assay_finding *finding = &chunk->finding;
    struct assay_buffer words = {0};
    json_t *object = json_pack("{sI}", "chunk", (json_int_t)index),
           *site = site_json(&finding->site);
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
    json_object_set_new(object, "position", index_or_null(finding->position));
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

static json_t *chunk_json(const struct assay_chunk_check *chunk, size_t index)
{
    static const char *const judges[] = {NULL, "plain", "cpu", "gpu", "replay"};
    bool on_cpu = chunk->judge == ASSAY_BY_CPU;
    json_t *broken = chunk->broken.known ? site_json(&chunk->broken) : json_null();
    if (chunk->broken.known)
        json_object_set_new(broken, "position", index_or_null(chunk->broken_position));
    return json_pack("{sI so so so so ss ss? sb sb so so}", "index", (json_int_t)index, "ppl",
                     assay_json_number(chunk->judge ? chunk->device_ppl : NAN), "baseline_ppl",
                     assay_json_number(on_cpu ? chunk->baseline_ppl : NAN), "kld_mean",
                     assay_json_number(chunk->judge ? chunk->kld : NAN), "floor",
                     assay_json_number(on_cpu ? chunk->floor : NAN), "verdict",
                     assay_verdict_names[chunk->verdict], "judge", judges[chunk->judge], "suspect",
                     chunk->suspect, "replayed", chunk->replayed, "not_finite", broken,
                     "kld_same_experts",
                     assay_json_number(chunk->rerouted ? chunk->trimmed_kld : NAN));
}

json_t *assay_sweep_json(const struct assay_sweep *sweep)
{
    json_t *baseline = json_array(), *chunks = json_array();
    size_t suspects = 0, cleared = 0;
    double kld = 0, judged = 0, excess = 0;
    for (size_t index = sweep->before; index < assay_sweep_end(sweep); index++) {
        const struct assay_chunk_check *chunk = &sweep->chunks[index];
        json_array_append_new(chunks, chunk_json(chunk, index));
        if (chunk->judge == ASSAY_BY_CPU)
            json_array_append_new(baseline, json_integer((json_int_t)index));
        if (chunk->judge == ASSAY_BY_CPU || chunk->judge == ASSAY_BY_GPU) {
            kld += chunk->kld;
            judged++;
        }
        suspects += chunk->suspect;
        cleared += chunk->suspect && chunk->verdict == ASSAY_OK;
        excess = fmax(excess, chunk->excess);
    }

    return json_pack("{so so so so sI sI sI so so}", "seconds", assay_json_number(sweep->seconds),
                     "floor", assay_json_number(sweep->floor), "kld_mean",
                     assay_json_number(kld / judged), "baseline_chunks", baseline, "cached_chunks",
                     (json_int_t)sweep->cached, "suspects", (json_int_t)suspects, "cleared",
                     (json_int_t)cleared, "worst_excess", assay_json_number(excess), "chunks",
                     chunks);
}

static json_t *headroom_json(const struct assay_sweep *sweep)
{
    json_t *array = json_array();
    const struct assay_site *site = (const struct assay_site *)sweep->sites.data;
    for (size_t i = 0; i < sweep->sites.size / sizeof *site; i++, site++) {
        if (!assay_ops[site->kind]->bound) /* its result is not activations */
            continue;
        json_t *object = site_json(site);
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
