/* The result of the main job, put together from the records. */
#include "base/blob.h"
#include "base/output.h"
#include "eval/reports/failures.h"
#include "eval/reports/publish.h"
#include "pipeline/run/running.h"
#include "quantize/naming.h"

const char *const assay_report_names[] = {"report.json", "report.md",  "report.html",
                                          "report.csv",  "SHA256SUMS", NULL};

int assay_item_outcome(const struct assay_running *run, size_t index, struct assay_error *err)
{
    const struct assay_item *item = &run->items[index];
    const char *failure = assay_json_text(item->measured, "failure", NULL);
    if (item->measured)
        return failure ? assay_fail_check(err, "%s", failure) : 0;
    *err = run->job->stage == ASSAY_REPORT ? run->job->excuses[index] : item->failure;
    return err->status ? -1 : assay_fail_machine(err, "its task did not finish");
}

static void set_path(json_t *object, const char *member, const struct assay_running *run,
                     const json_t *part)
{
    char path[PATH_MAX];
    struct assay_error ignored;
    assay_path(path, &ignored, "%s/%s", run->folder.path, assay_json_text(part, "name", ""));
    assay_result_set_text(object, member, path);
}

/* Appends the item with each cache to `files`, and their scores to as many of `entries`. */
static int add_item(json_t *files, struct assay_entry *entries, const struct assay_running *run,
                    const struct assay_item *item, struct assay_error *err)
{
    json_t *parts = json_object_get(item->made, "parts"), *file;
    size_t index;
    json_array_foreach (json_object_get(item->measured, "files"), index, file) {
        struct assay_buffer scores = {0};
        const int status = assay_blob_read(
            &scores, json_array_get(json_object_get(item->measured, "scores"), index),
            assay_scored_total(run->job->chunks) * sizeof *entries->scores, err);
        entries[json_array_size(files)].scores = (struct assay_score *)scores.data;
        if (status != 0)
            return assay_fail(err, "the record of %s is damaged; --force makes it again",
                              item->name);
        json_object_update(file, json_object_get(item->made, "about"));
        json_object_set(file, "name", json_object_get(json_array_get(parts, 0), "name"));
        json_object_set(file, "parts", parts);
        set_path(file, "path", run, json_array_get(parts, 0));
        set_path(file, "recipe", run, json_array_get(parts, json_array_size(parts) - 1));
        if (json_array_append(files, file) != 0)
            return assay_fail_machine(err, "out of memory");
    }
    return 0;
}

/* The device is the one that measured, which need not be this process's. */
static void add_heading(json_t *result, const struct assay_running *run, const json_t *measured)
{
    const struct assay_run_job *job = run->job;
    json_t *settings = json_object_get(result, "settings"),
           *base = json_object_get(measured, "base");
    struct assay_buffer title = {0};
    assay_append_file_stem(&title, job->model->source);
    assay_result_set_text(result, "title", title.failed ? "" : title.data);
    assay_buffer_free(&title);
    assay_result_set_count(settings, "baseline", assay_min(job->baseline, job->chunks->count));
    json_object_set(settings, "device", json_object_get(measured, "device"));
    json_object_set(result, "build", json_object_get(measured, "build"));
    json_object_set(result, "gpu_memory_peak", json_object_get(measured, "gpu_memory_peak"));
    assay_result_set_text(base, "name", job->model->source->name);
    json_object_set(result, "base", base);
}

static int describe(json_t *result, const struct assay_running *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    json_t *files = json_array();
    struct assay_entry *entries =
        assay_alloc(job->file_count * job->cache_count, sizeof *entries, err);
    int status = entries ? 0 : -1;
    json_object_set_new(result, "failures", json_array());
    for (size_t i = 0; i < job->file_count && status == 0; i++) {
        const struct assay_item *item = &run->items[i];
        struct assay_error failure;
        if (item->measured && !json_array_size(files))
            add_heading(result, run, item->measured);
        if (assay_item_outcome(run, i, &failure) != 0)
            assay_add_failure(result, item->name, &failure);
        status = add_item(files, entries, run, item, err);
    }
    if (status == 0)
        json_object_set_new(result, "comparisons",
                            assay_comparisons_json(entries, json_array_size(files), job->chunks));
    json_object_set_new(result, "files", files);
    assay_apply_gates(result, &job->gates);
    for (size_t i = 0; entries && i < job->file_count * job->cache_count; i++)
        assay_entry_free(&entries[i]);
    free(entries);
    return status;
}

static int write_reports(const struct assay_running *run, const json_t *result,
                         struct assay_error *err)
{
    json_t *results = json_pack("[O]", result);
    int status = 0;
    for (const char *const *name = assay_report_names;
         assay_starts_with(*name, "report.") && status == 0; name++) {
        char path[PATH_MAX];
        if (assay_folder_claim(&run->folder, *name, err) != 0 ||
            assay_path(path, err, "%s/%s", run->folder.path, *name) != 0)
            status = -1;
        else
            status = assay_ends_with(path, ".json") ? assay_json_write(path, result, true, err)
                                                    : assay_publish(path, results, true, err);
    }
    json_decref(results);
    return status;
}

int assay_run_report(json_t **result, struct assay_running *run, struct assay_error *err)
{
    json_t *report = json_deep_copy(run->job->heading);
    int status = describe(report, run, err);
    if (status == 0 && json_object_get(report, "base")) {
        status = write_reports(run, report, err) != 0 ? -1 : assay_run_publish(run, report, err);
        *result = status == 0 ? json_incref(report) : NULL;
    }
    if (status == 0)
        status = assay_require_success(report, err);
    if (status == 0) {
        assay_folder_remove(&run->folder, ".base");
        assay_folder_remove(&run->folder, ".draft");
        assay_folder_remove(&run->folder, ASSAY_PARTIAL_ENDING);
        status = assay_require_gates(report, err);
    }
    json_decref(report);
    return status;
}
