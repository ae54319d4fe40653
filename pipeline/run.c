#include "pipeline/run.h"

#include "base/output.h"
#include "eval/check/local_link.h"
#include "eval/check/result.h"
#include "eval/check/sweeps.h"
#include "eval/reports/publish.h"
#include "pipeline/models.h"
#include "quantize/naming.h"

struct running {
    const struct assay_run_job *job;
    char folder[PATH_MAX]; /* with a final slash */
    struct assay_batch batch;
    struct assay_loaded *written;
    /* The base; each file with each cache; then those again, as llama.cpp would run them. */
    struct assay_entry *entries;
    size_t entry_count;
    size_t failed_checks;
    struct assay_lexicon lexicon;
};

static const char *const report_names[] = {"report.json", "report.md", "report.html", "report.csv"};

static int plan_files(struct running *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    for (size_t i = 0; i <= job->cache_count; i++)
        if (assay_pass_check(job->model, i < job->cache_count ? job->caches[i] : job->base_cache,
                             job->chunks->context, err) != 0)
            return -1;
    struct assay_order order = job->order;
    if (assay_path(run->folder, err, "%s%s", order.where,
                   assay_ends_with(order.where, "/") ? "" : "/") != 0)
        return -1;
    order.where = run->folder;
    order.test = job->chunks;
    return assay_batch_plan(&run->batch, job->model->source, &order, job->files, job->file_count,
                            err);
}

static int check_reports(const struct running *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    for (size_t i = 0; i < ASSAY_COUNT(report_names); i++) {
        char path[PATH_MAX];
        if (assay_path(path, err, "%s/%s", job->order.where, report_names[i]) != 0 ||
            assay_source_protect(job->model->source, path, err) != 0 ||
            assay_output_check(path, job->order.replace, err) != 0)
            return -1;
    }
    return 0;
}

/* What is measured is the file as it was written, read back like anyone else's. */
static int write_files(struct running *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    run->entries[run->entry_count++] =
        (struct assay_entry){.model = job->model, .kv = job->base_cache, .paths = job->paths};
    if (assay_batch_write(&run->batch, err) != 0)
        return -1;
    for (size_t i = 0; i < job->file_count; i++) {
        if (assay_load(&run->written[i], run->batch.products[i].parts.items[0].path, err) != 0)
            return -1;
        for (size_t c = 0; c < job->cache_count; c++)
            run->entries[run->entry_count++] = (struct assay_entry){
                .model = run->written[i].model, .kv = job->caches[c], .paths = job->paths};
    }
    for (size_t i = 1; job->imitation && i <= job->file_count * job->cache_count; i++) {
        run->entries[run->entry_count] = run->entries[i];
        run->entries[run->entry_count++].paths.activations = job->imitation;
    }
    return 0;
}

static int add_check(json_t *file, struct running *run, const struct assay_entry *entry,
                     struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    if (job->no_check) {
        assay_result_set_text(file, "check", "not-run");
        assay_result_set_text(file, "check_reason", job->no_check);
        return 0;
    }
    struct assay_setup setup = assay_setup_of(entry->kv, job->chunks->context, entry->paths);
    if (assay_fit_check(job->order.backend, entry->model, &setup, err) != 0)
        return -1;
    struct assay_local_link local;
    assay_local_link_open(&local, entry->model, job->order.backend, job->evidence);
    struct assay_check check = {
        .model = entry->model, .link = &local.link, .repeat = 1, .evidence = job->evidence};
    int status = assay_check_add(&check, setup, job->chunks, job->baseline, err) != 0
                     ? -1
                     : assay_check_run(&check, err);
    if (status == 0) {
        json_t *details = assay_check_json(&check);
        json_object_set(file, "check", json_object_get(details, "verdict"));
        json_object_set_new(file, "check_result", details);
        run->failed_checks += check.verdict != ASSAY_PASS;
    }
    assay_check_free(&check);
    assay_local_link_close(&local);
    return status;
}

static int describe(json_t *result, struct running *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    struct assay_buffer title = {0};
    assay_append_file_stem(&title, job->model->source);
    assay_result_set_text(result, "title", title.failed ? "" : title.data);
    assay_buffer_free(&title);
    assay_result_set_count(json_object_get(result, "settings"), "baseline",
                           assay_min(job->baseline, job->chunks->count));

    json_t *files = json_array();
    json_object_set_new(result, "base", assay_entry_json(run->entries, job->chunks, NULL));
    size_t count = job->file_count * job->cache_count;
    json_object_set_new(result, "comparisons",
                        assay_comparisons_json(run->entries + 1, count, job->chunks));
    if (json_object_set_new(result, "files", files) != 0)
        return assay_fail_machine(err, "out of memory");
    for (size_t i = 1; i <= count; i++) {
        const char *path = run->entries[i].model->source->name;
        json_t *file = assay_entry_json(&run->entries[i], job->chunks, &run->lexicon);
        if (json_array_append_new(files, file) != 0)
            return assay_fail_machine(err, "out of memory");
        assay_result_set_text(file, "name", assay_base_name(path));
        assay_result_set_text(file, "path", path);
        assay_describe_product(file, &run->batch.products[(i - 1) / job->cache_count]);
        if (job->imitation) {
            json_t *imitation =
                assay_scores_json(run->entries[count + i].scores, job->chunks, &run->lexicon);
            assay_result_set_text(imitation, "activations",
                                  assay_activations_names[job->imitation]);
            json_object_set_new(file, "llama", imitation);
        }
        if (add_check(file, run, &run->entries[i], err) != 0)
            return -1;
    }
    assay_apply_gates(result, &job->gates);
    return 0;
}

static int write_reports(const struct assay_run_job *job, const json_t *result,
                         struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/%s", job->order.where, report_names[0]) != 0 ||
        assay_json_write(path, result, job->order.replace, err) != 0)
        return -1;
    json_t *results = json_pack("[O]", result);
    int status = 0;
    for (size_t i = 1; i < ASSAY_COUNT(report_names) && status == 0; i++)
        status = assay_path(path, err, "%s/%s", job->order.where, report_names[i]) != 0
                     ? -1
                     : assay_publish(path, results, job->order.replace, err);
    json_decref(results);
    return status;
}

static int conclude(const struct running *run, const json_t *result, struct assay_error *err)
{
    if (assay_require_finite(run->entries, run->entry_count, run->job->chunks, err) != 0)
        return -1;
    if (run->failed_checks)
        return assay_fail_check(err,
                                "the GPU disagrees with the CPU in %zu of %zu checks, so those "
                                "figures cannot be trusted",
                                run->failed_checks, run->job->file_count * run->job->cache_count);
    return assay_require_gates(result, err);
}

int assay_run_job(json_t **result, const struct assay_run_job *job, struct assay_error *err)
{
    int status = -1;
    json_t *report = json_deep_copy(job->heading);
    struct running run = {
        .job = job,
        .written = assay_alloc(job->file_count, sizeof *run.written, err),
        .entries =
            assay_alloc(1 + 2 * job->file_count * job->cache_count, sizeof *run.entries, err),
    };
    *result = NULL;
    if (run.written && run.entries && plan_files(&run, err) == 0 && check_reports(&run, err) == 0 &&
        assay_lexicon_make(&run.lexicon, &job->model->source->keys, err) == 0 &&
        write_files(&run, err) == 0 &&
        assay_measure(run.entries, run.entry_count, job->chunks, job->order.backend, err) == 0 &&
        describe(report, &run, err) == 0 && write_reports(job, report, err) == 0) {
        *result = json_incref(report);
        status = conclude(&run, report, err);
    }
    for (size_t i = 0; i < run.entry_count; i++)
        assay_entry_free(&run.entries[i]);
    for (size_t i = 0; run.written && i < job->file_count; i++)
        assay_unload(&run.written[i]);
    assay_buffer_free(&run.lexicon.bytes);
    free(run.entries);
    free(run.written);
    assay_batch_free(&run.batch);
    json_decref(report);
    return status;
}
