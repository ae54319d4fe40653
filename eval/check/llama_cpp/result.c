
#include "eval/check/llama_cpp/result.h"

#include <math.h>

#include "eval/check/llama_cpp/coverage.h"
#include "eval/check/verdict.h"
#include "eval/results.h"

/* Takes the buffer's text, and frees it. */
static json_t *words_json(struct assay_buffer *words)
{
    json_t *text = assay_json_string((struct assay_string){words->data, words->size});
    assay_buffer_free(words);
    return text;
}

static void append_reason(struct assay_buffer *out, const struct assay_build_job *job,
                          const struct assay_chunk_check *chunk, double floor)
{
    if (chunk->finding.cause == ASSAY_CRASH || chunk->finding.cause == ASSAY_HANG)
        assay_buffer_printf(out, "it %s", chunk->finding.detail);
    else if (chunk->finding.cause == ASSAY_BITS_DIFFER)
        assay_buffer_puts(out, "its logits differ from one run to the next");
    else if (isnan(chunk->kld))
        assay_buffer_puts(out, "its logits, or the baseline's, are not finite");
    else
        assay_buffer_printf(
            out, "without its worst tokens its KLD is %.2g, which is %.3g times the floor",
            chunk->trimmed_kld, assay_floor_ratio(chunk, floor));
    if (job->request->better_build)
        assay_buffer_printf(out, ", and the build is significantly worse than %s",
                            job->request->better_build);
}

static bool workaround_was_sought(const struct assay_build_job *job,
                                  const struct assay_build_sweep *sweep, size_t chunk)
{
    return sweep == job->failed && chunk == job->failed_chunk;
}

static void append_workaround(struct assay_buffer *out, const struct assay_build_job *job)
{
    if (!job->workaround) {
        if (job->request->llama->switch_count) /* the user's own switches were tried */
            assay_buffer_puts(out, "; no switch avoids it");
        return;
    }
    assay_buffer_puts(out, "; passes with ");
    for (size_t i = 0; i < job->llama.switch_count; i++)
        if (job->workaround >> i & 1)
            assay_buffer_printf(out, "%s%s", job->llama.switches[i],
                                job->workaround >> (i + 1) ? " and " : "");
}

void assay_append_build_summary(struct assay_buffer *out, const struct assay_build_job *job,
                                const struct assay_build_sweep *sweep, size_t index)
{
    const struct assay_build_fault *fault = assay_build_fault(job, sweep->fault_of[index]);
    const struct assay_chunk_check *chunk = &sweep->kept.chunks[index];
    const struct assay_finding *finding = &chunk->finding;
    const bool is_first_sweep = sweep == assay_build_sweeps(job);
    if (fault) {
        assay_append_fault(out, fault);
        if (!is_first_sweep)
            assay_buffer_printf(out, " of %s", sweep->purpose);
        if (finding->bad_runs < finding->runs)
            assay_buffer_printf(out, ", in %zu of %zu starts of the build", finding->bad_runs,
                                finding->runs);
    } else {
        assay_buffer_printf(out, "chunk %zu %s in %s", index, assay_failure_verb(chunk),
                            job->request->name);
        if (!is_first_sweep)
            assay_buffer_printf(out, ", in %s", sweep->purpose);
        if (finding->runs > 1)
            assay_buffer_printf(out, ", %srepeatable (%zu of %zu runs)",
                                finding->bad_runs == finding->runs ? "" : "not ", finding->bad_runs,
                                finding->runs);
    }
    if (workaround_was_sought(job, sweep, index))
        append_workaround(out, job);
}

static json_t *workaround_json(const struct assay_build_job *job)
{
    json_t *workaround = json_array();
    for (size_t i = 0; i < job->llama.switch_count; i++)
        if (job->workaround >> i & 1)
            json_array_append_new(workaround,
                                  assay_json_string(assay_string_of(job->llama.switches[i])));
    return workaround;
}

static json_t *finding_json(const struct assay_build_job *job,
                            const struct assay_build_sweep *sweep, size_t index)
{
    const struct assay_build_fault *fault = assay_build_fault(job, sweep->fault_of[index]);
    const struct assay_chunk_check *chunk = &sweep->kept.chunks[index];
    const bool was_rerun = fault && fault->found.runs;
    const size_t runs = was_rerun ? fault->found.runs : chunk->finding.runs,
                 bad_runs = was_rerun ? fault->found.bad_runs : chunk->finding.bad_runs;
    struct assay_buffer reason = {0}, summary = {0};
    if (fault)
        assay_append_fault_reason(&reason, fault);
    else
        append_reason(&reason, job, chunk, sweep->kept.floor);
    assay_append_build_summary(&summary, job, sweep, index);

    json_t *object = json_pack(
        "{sI so sI sI ss ss so so so}", "chunk", (json_int_t)index, "repeatable",
        runs > 1 ? json_boolean(bad_runs == runs) : json_null(), "runs", (json_int_t)runs,
        "bad_runs", (json_int_t)bad_runs, "cause",
        assay_cause_names[fault ? fault->cause : chunk->finding.cause], "sweep", sweep->kept.label,
        "cure", workaround_was_sought(job, sweep, index) ? workaround_json(job) : json_null(),
        "reason", words_json(&reason), "summary", words_json(&summary));
    json_object_update_new(object, assay_fault_json(fault));
    return object;
}

/* The findings that have been traced to a fault come first. */
static json_t *findings_json(const struct assay_build_job *job)
{
    const struct assay_build_sweep *sweeps = assay_build_sweeps(job),
                                   *end = sweeps + assay_build_sweep_count(job);
    json_t *findings = json_array();
    for (int traced = 1; traced >= 0; traced--)
        for (const struct assay_build_sweep *sweep = sweeps; sweep < end; sweep++)
            for (size_t i = 0; sweep->runs && i < sweep->kept.text.count; i++)
                if (sweep->kept.chunks[i].finding.cause && (sweep->fault_of[i] != 0) == traced)
                    json_array_append_new(findings, finding_json(job, sweep, i));
    return findings;
}

static json_t *covered_json(const struct assay_build_job *job,
                            const struct assay_build_sweep *sweep)
{
    struct assay_buffer line = {0};
    const bool has_kld = job->request->model && sweep->kept.chunks->judge;
    assay_buffer_printf(&line, "%s, by %s%s", sweep->purpose, has_kld ? "KLD" : "",
                        has_kld && sweep->most_tokens ? " and " : "");
    if (sweep->most_tokens)
        assay_buffer_printf(&line, "a replay of %zu token%s", sweep->most_tokens,
                            sweep->most_tokens > 1 ? "s" : "");
    return words_json(&line);
}

static void add_line(json_t *lines, const char *what, const char *why)
{
    struct assay_buffer line = {0};
    assay_buffer_printf(&line, "%s: %s", what, why);
    json_array_append_new(lines, words_json(&line));
}

static void list_coverage(json_t *result, const struct assay_build_job *job)
{
    const struct assay_build_check *request = job->request;
    json_t *covered = json_array(), *not_covered = json_array();
    for (size_t s = 0; s < assay_build_sweep_count(job); s++) {
        const struct assay_build_sweep *sweep = &assay_build_sweeps(job)[s];
        if (sweep->skipped[0] || !sweep->kept.chunks->judge)
            add_line(not_covered, sweep->purpose,
                     sweep->runs ? "it gave no logits" : sweep->skipped);
        else
            json_array_append_new(covered, covered_json(job, sweep));
    }
    if (job->no_probe[0])
        add_line(not_covered, "replay", job->no_probe);
    if (!request->model)
        add_line(not_covered, "KLD, and so the graph's wiring", request->no_model);
    if (request->llama && !request->thorough)
        add_line(not_covered,
                 "other batch sizes, caches and kinds of attention, and a long context",
                 "check --thorough adds them");
    assay_list_gaps(not_covered, job->totals);
    json_object_set_new(result, "covered", covered);
    json_object_set_new(result, "not_covered", not_covered);
}

static json_t *sweep_json(const struct assay_sweep *sweep)
{
    json_t *object = assay_sweep_json(sweep), *chunk;
    size_t index;
    json_array_foreach (json_object_get(object, "chunks"), index, chunk)
        assay_result_set_real(chunk, "floor_ratio",
                              sweep->chunks[index].judge
                                  ? assay_floor_ratio(&sweep->chunks[index], sweep->floor)
                                  : NAN);
    json_object_del(object, "worst_excess");
    return object;
}

json_t *assay_build_result(const struct assay_build_job *job)
{
    const struct assay_build_sweep *sweeps = assay_build_sweeps(job);
    json_t *result = sweep_json(&sweeps->kept), *others = json_array();
    enum assay_check_verdict verdict = ASSAY_PASS;
    for (size_t s = 0; s < assay_build_sweep_count(job); s++) {
        if (!sweeps[s].runs)
            continue;
        const enum assay_check_verdict own = assay_overall_verdict(&sweeps[s].kept, 1);
        if (verdict != ASSAY_FAIL && own != ASSAY_PASS)
            verdict = own;
        if (s == 0)
            continue;
        json_t *sweep = sweep_json(&sweeps[s].kept);
        assay_result_set_text(sweep, "name", sweeps[s].kept.label);
        assay_result_set_text(sweep, "purpose", sweeps[s].purpose);

        json_array_append_new(others, sweep);
    }

    assay_result_set_text(result, "verdict", assay_check_verdict_names[verdict]);
    assay_result_set_text(result, "subject", job->request->name);
    assay_result_set_text(result, "floor_activations", assay_activations_names[job->activations]);
    json_object_set_new(result, "findings", findings_json(job));
    json_object_set_new(result, "sweeps", others);
    json_object_update_new(result, assay_coverage_json(job->totals));
    list_coverage(result, job);
    return result;
}
