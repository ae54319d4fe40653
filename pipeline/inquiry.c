#include "pipeline/inquiry.h"

#include <math.h>

#include "eval/check/cure.h"
#include "eval/check/result.h"
#include "eval/check/sweeps.h"
#include "eval/check/verdict.h"

enum {
    RUNS_BEFORE_A_CURE = 3, /* the least that show how often a failure comes */
    BATCH_TOKENS =
        2048, /* llama-perplexity's default; a trial keeps the failing chunk's batch whole */
};

/* Some runs with one set of switches. Each chunk keeps its first failure. */
struct record {
    struct assay_sweep sweep, latest;
    uint64_t *checksums, *latest_checksums;
    size_t runs;
    unsigned set;
};

struct inquiring {
    const struct assay_inquiry *inquiry;
    struct assay_baseline baseline;
    struct record record;
    size_t failed; /* the first chunk that did */
    bool cure_sought;
    unsigned cure;
};

int assay_logits_fit(const struct assay_logits_file *file, const struct assay_chunks *chunks,
                     size_t vocabulary, struct assay_error *err)
{
    if (file->vocabulary != vocabulary)
        return assay_fail(err, "%s: its vocabulary has %zu tokens, but the base's has %zu",
                          file->name, file->vocabulary, vocabulary);
    return assay_same_chunks(chunks, &file->chunks, err) != 0 ? assay_fail_in(err, file->name) : 0;
}

static int open_record(struct record *record, const struct assay_inquiry *inquiry, size_t count,
                       unsigned set, struct assay_error *err)
{
    struct assay_kv kv = inquiry->kv;
    if ((inquiry->llama && assay_llama_check(&kv, inquiry->llama, set, err) != 0) ||
        assay_pass_check(inquiry->model, kv, inquiry->chunks->context, err) != 0)
        return -1;
    record->set = set;
    record->sweep = (struct assay_sweep){
        .setup = assay_setup_of(kv, inquiry->chunks->context,
                                (struct assay_paths){.activations = inquiry->activations}),
        .text = assay_chunks_part(*inquiry->chunks, 0, count),
        .baseline = assay_min(inquiry->baseline, count),
        .floor = NAN};
    assay_label_sweep(&record->sweep);
    record->latest = record->sweep;
    record->sweep.chunks = assay_alloc(2 * count, sizeof *record->sweep.chunks, err);
    record->checksums = assay_alloc(2 * count, sizeof *record->checksums, err);
    if (!record->sweep.chunks || !record->checksums)
        return -1;
    record->latest.chunks = record->sweep.chunks + count;
    record->latest_checksums = record->checksums + count;
    return 0;
}

static void close_record(struct record *record)
{
    free(record->sweep.chunks);
    free(record->checksums);
}

static int hear_file(struct inquiring *job, struct record *record, struct assay_logits_file *file,
                     struct assay_error *err)
{
    if (assay_logits_fit(file, &record->latest.text, job->inquiry->model->shape.vocabulary, err) !=
        0)
        return -1;
    return assay_hear(&record->latest, record->latest_checksums, file, &job->baseline,
                      job->inquiry->gpu, err);
}

/* A mishap is blamed on the first chunk whose logits did not all come. */
static int hear_build(struct inquiring *job, struct record *record, struct assay_error *err)
{
    struct assay_llama llama = *job->inquiry->llama;
    struct assay_llama_process process;
    llama.chunks = record->latest.text.count;
    int status = assay_llama_start(&process, &llama, record->set, err) != 0
                     ? -1
                     : hear_file(job, record, &process.file, err);
    if (status != 0)
        assay_llama_explain(&process, err);
    if (status != 0 && process.file.state != ASSAY_FLOWING && err->status == ASSAY_CHECK_FAILED) {
        struct assay_finding *finding =
            &record->latest.chunks[process.file.rows_read / record->latest.text.scored].finding;
        finding->cause = process.file.state == ASSAY_STALLED ? ASSAY_HANG : ASSAY_CRASH;
        snprintf(finding->detail, sizeof finding->detail, "%.159s",
                 err->message + (assay_starts_with(err->message, llama.folder)
                                     ? strlen(llama.folder) + 1
                                     : 0));
        status = 0;
    }
    assay_llama_stop(&process);
    return status;
}

static void merge_chunk(struct record *record, size_t index)
{
    struct assay_chunk_check *kept = &record->sweep.chunks[index],
                             latest = record->latest.chunks[index];
    size_t runs = kept->finding.runs + (latest.judge || latest.finding.cause),
           bad_runs = kept->finding.bad_runs;
    bool differs =
        kept->judge && latest.judge && record->checksums[index] != record->latest_checksums[index];
    if (differs && !kept->finding.cause && !latest.finding.cause) {
        latest.finding.cause = ASSAY_BITS_DIFFER;
        latest.verdict = ASSAY_DRIFT;
    }
    bad_runs += latest.finding.cause || (differs && kept->finding.cause == ASSAY_BITS_DIFFER);
    if (!kept->judge)
        record->checksums[index] = record->latest_checksums[index];
    if (!kept->finding.cause && (latest.finding.cause || !kept->judge))
        *kept = latest;
    kept->finding.runs = runs;
    kept->finding.bad_runs = bad_runs;
}

static int run_once(struct inquiring *job, struct record *record, struct assay_error *err)
{
    const struct assay_inquiry *inquiry = job->inquiry;
    struct assay_sweep *latest = &record->latest;
    double started = assay_now();
    memset(latest->chunks, 0, latest->text.count * sizeof *latest->chunks);
    int status = inquiry->llama ? hear_build(job, record, err)
                 : inquiry->file
                     ? hear_file(job, record, inquiry->file, err)
                     : assay_hear_scores(latest, inquiry->scores,
                                         inquiry->gpu ? ASSAY_BY_GPU : ASSAY_BY_CPU, err);
    if (status != 0 || assay_judge_heard(latest, &job->baseline, err) != 0)
        return -1;
    for (size_t i = 0; i < latest->text.count; i++)
        merge_chunk(record, i);
    record->sweep.floor = isnan(record->sweep.floor) ? latest->floor : record->sweep.floor;
    record->sweep.cached = record->runs++ ? record->sweep.cached : latest->cached;
    record->sweep.seconds += assay_now() - started;
    return 0;
}

/* The number of chunks, if none has. */
static size_t first_failure(const struct record *record)
{
    size_t index = 0;
    while (index < record->sweep.text.count && !record->sweep.chunks[index].finding.cause)
        index++;
    return index;
}

/* A switch that the build refuses cures nothing. */
static int try_switches(bool *cured, void *context, unsigned set, struct assay_error *err)
{
    struct inquiring *job = context;
    const struct assay_sweep *sweep = &job->record.sweep;
    const struct assay_finding *finding = &sweep->chunks[job->failed].finding;
    size_t count =
        assay_min(assay_round_up(job->failed + 1, assay_max(BATCH_TOKENS / sweep->text.context, 1)),
                  sweep->text.count);
    struct record trial = {0};
    int status = open_record(&trial, job->inquiry, count, set, err);
    while (status == 0 && first_failure(&trial) == count &&
           trial.runs < assay_runs_to_clear(finding->bad_runs, finding->runs))
        status = run_once(job, &trial, err);
    *cured = status == 0 && first_failure(&trial) == count;
    close_record(&trial);
    if (status == 0 || err->status != ASSAY_BAD_INPUT)
        return status;
    assay_note("a trial of switches is passed over: %s", err->message);
    return 0;
}

static int investigate(struct inquiring *job, struct assay_error *err)
{
    const struct assay_inquiry *inquiry = job->inquiry;
    struct record *record = &job->record;
    size_t count = inquiry->chunks->count,
           switches = inquiry->llama ? inquiry->llama->switch_count : 0;
    if (open_record(record, inquiry, count, 0, err) != 0 ||
        assay_model_key_of(&job->baseline.key, inquiry->model, err) != 0)
        return -1;
    do {
        if (run_once(job, record, err) != 0)
            return -1;
        job->failed = first_failure(record);
        job->cure_sought = switches && job->failed < count;
    } while (record->runs < assay_max(inquiry->repeat, job->cure_sought ? RUNS_BEFORE_A_CURE : 1));
    if (!job->cure_sought)
        return 0;
    assay_note("looking for switches that cure chunk %zu", job->failed);
    return assay_smallest_cure(&job->cure, (1u << switches) - 1, 0, try_switches, job, err);
}

static void append_reason(struct assay_buffer *out, const struct assay_chunk_check *chunk,
                          double floor)
{
    if (chunk->finding.cause >= ASSAY_CRASH)
        assay_buffer_printf(out, "it %s", chunk->finding.detail);
    else if (chunk->finding.cause == ASSAY_BITS_DIFFER)
        assay_buffer_puts(out, "its logits differ from one run to the next");
    else if (isnan(chunk->kld))
        assay_buffer_puts(out, "its logits, or the baseline's, are not finite");
    else
        assay_buffer_printf(
            out, "without its worst tokens its KLD is %.2g, which is %.3g times the floor",
            chunk->trimmed_kld, chunk->trimmed_kld / fmax(floor, chunk->floor));
}

/* Returns the switches of the cure, and appends them to `summary`. */
static json_t *cure_json(struct assay_buffer *summary, const struct inquiring *job)
{
    json_t *cure = json_array();
    assay_buffer_puts(summary, job->cure ? "; passes with " : "; no switch cures it");
    for (size_t i = 0; i < job->inquiry->llama->switch_count; i++) {
        const char *text = job->inquiry->llama->switches[i];
        if (!(job->cure >> i & 1))
            continue;
        assay_buffer_printf(summary, "%s%s", json_array_size(cure) ? " and " : "", text);
        json_array_append_new(cure, assay_json_string(assay_string_of(text)));
    }
    return cure;
}

static json_t *finding_json(const struct inquiring *job, size_t index)
{
    const struct assay_sweep *sweep = &job->record.sweep;
    const struct assay_chunk_check *chunk = &sweep->chunks[index];
    const struct assay_finding *finding = &chunk->finding;
    bool always = finding->bad_runs == finding->runs;
    struct assay_buffer reason = {0}, summary = {0};
    append_reason(&reason, chunk, sweep->floor);
    assay_buffer_printf(&summary, "chunk %zu %s in %s", index,
                        finding->cause == ASSAY_CRASH      ? "crashed"
                        : finding->cause == ASSAY_HANG     ? "hung"
                        : chunk->verdict == ASSAY_COLLAPSE ? "collapsed"
                                                           : "drifted",
                        job->inquiry->name);
    if (finding->runs > 1)
        assay_buffer_printf(&summary, ", %srepeatable (%zu of %zu runs)", always ? "" : "not ",
                            finding->bad_runs, finding->runs);
    json_t *cure =
        job->cure_sought && index == job->failed ? cure_json(&summary, job) : json_null();

    json_t *object = json_pack(
        "{sI sn sn sn so sI sI ss ss so so so}", "chunk", (json_int_t)index, "layer", "op",
        "kernel", "repeatable", finding->runs > 1 ? json_boolean(always) : json_null(), "runs",
        (json_int_t)finding->runs, "bad_runs", (json_int_t)finding->bad_runs, "cause",
        assay_cause_names[finding->cause], "sweep", sweep->label, "cure", cure, "reason",
        assay_json_string((struct assay_string){reason.data, reason.size}), "summary",
        assay_json_string((struct assay_string){summary.data, summary.size}));
    assay_buffer_free(&reason);
    assay_buffer_free(&summary);
    return object;
}

static json_t *result_json(const struct inquiring *job)
{
    const struct assay_sweep *sweep = &job->record.sweep;
    json_t *result = assay_sweep_json(sweep), *findings = json_array();
    for (size_t i = 0; i < sweep->text.count; i++)
        if (sweep->chunks[i].finding.cause)
            json_array_append_new(findings, finding_json(job, i));
    assay_result_set_text(result, "verdict",
                          assay_check_verdict_names[assay_overall_verdict(sweep, 1)]);
    assay_result_set_text(result, "subject", job->inquiry->name);
    assay_result_set_text(result, "floor_activations",
                          assay_activations_names[job->inquiry->activations]);
    json_object_set_new(result, "findings", findings);
    json_object_del(result, "worst_excess");
    return result;
}

int assay_inquire(json_t **result, const struct assay_inquiry *inquiry, struct assay_error *err)
{
    struct inquiring job = {.inquiry = inquiry,
                            .baseline = {.model = inquiry->model, .for_llama = true}};
    int status = investigate(&job, err);
    *result = status == 0 ? result_json(&job) : NULL;
    close_record(&job.record);
    assay_baseline_free(&job.baseline);
    return status == 0 && !*result ? assay_fail_machine(err, "out of memory") : status;
}
