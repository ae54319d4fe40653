#include "eval/selftest/selftest.h"

#include <fnmatch.h>
#include <math.h>

#include "base/progress.h"
#include "eval/selftest/tester.h"

enum {
    MOST_FAILURES_IN_A_ROW = 20 /* after which the device is taken to be lost */
};

static const char *const verdict_names[ASSAY_CASE_VERDICTS] = {"not_run", "passed", "failed",
                                                               "skipped"};

struct testing {
    const struct assay_selftest *test;
    const char *backend_name;
    struct assay_link *link;
    struct assay_buffer labels, chosen, reply;
    size_t counts[ASSAY_CASE_VERDICTS], total, failures_in_a_row;
    bool tested[ASSAY_MAX_KERNELS];
    double worst_excess;
    json_t *cases;
};

static int ask(struct assay_buffer *reply, struct assay_worker_failure *worker_failure,
               const struct testing *job, struct assay_test_request *request,
               struct assay_error *err)
{
    const struct assay_buffer bytes = {.data = (char *)request, .size = sizeof *request};
    return job->link->call(job->link, reply, worker_failure, &bytes, err);
}

static bool is_chosen(const struct testing *job, const char *name)
{
    char full[256], pattern[256];
    snprintf(full, sizeof full, "%s/%s", job->backend_name, name);
    for (size_t i = 0; i < job->test->filter_count; i++) {
        snprintf(pattern, sizeof pattern, "*%s*", job->test->filters[i]);
        if (fnmatch(pattern, full, FNM_CASEFOLD) == 0)
            return true;
    }
    return job->test->filter_count == 0;
}

static int choose_cases(struct testing *job, struct assay_error *err)
{
    struct assay_worker_failure worker_failure;
    if (job->test->file) {
        struct assay_case_label label = {0};
        snprintf(label.name, sizeof label.name, "%s", assay_base_name(job->test->file));
        assay_buffer_append(&job->labels, &label, sizeof label);
    } else if (ask(&job->labels, &worker_failure, job,
                   &(struct assay_test_request){.kind = ASSAY_LIST_CASES}, err) != 0) {
        return -1;
    } else if (worker_failure.kind) {
        return assay_fail_machine(err, "%s", worker_failure.detail);
    }
    const struct assay_case_label *labels = (const struct assay_case_label *)job->labels.data;
    for (size_t i = 0; i < job->labels.size / sizeof *labels; i++)
        if (is_chosen(job, labels[i].name))
            assay_buffer_append(&job->chosen, &i, sizeof i);
    if (assay_buffer_check(&job->labels, err) != 0)
        return -1;
    return assay_buffer_check(&job->chosen, err);
}

static void tally(struct testing *job, const char *name, const struct assay_case_result *result)
{
    job->counts[result->verdict]++;
    job->total++;
    if (result->verdict == ASSAY_CASE_PASSED)
        job->worst_excess = fmax(job->worst_excess, result->excess);
    else
        json_array_append_new(job->cases,
                              json_pack("{so ss? ss so}", "name",
                                        assay_json_string(assay_string_of(name)), "kernel",
                                        result->kernel[0] ? result->kernel : NULL, "verdict",
                                        verdict_names[result->verdict], "reason",
                                        assay_json_string(assay_string_of(result->reason))));
    for (size_t i = 0; i < job->link->facts.kernel_count; i++)
        job->tested[i] |= result->verdict != ASSAY_CASE_SKIPPED &&
                          strcmp(job->link->facts.kernels[i], result->kernel) == 0;
}

static int run_case(struct testing *job, size_t index, size_t round, struct assay_error *err)
{
    struct assay_test_request request = {job->test->file ? ASSAY_RUN_FILE : ASSAY_RUN_CASE, index,
                                         round, ""};
    struct assay_case_result result = {.verdict = ASSAY_CASE_NOT_RUN};
    struct assay_worker_failure worker_failure;
    if (job->test->file && assay_path(request.path, err, "%s", job->test->file) != 0)
        return -1;
    if (job->failures_in_a_row == MOST_FAILURES_IN_A_ROW) {
        snprintf(result.reason, sizeof result.reason, "%d cases in a row had crashed or hung",
                 MOST_FAILURES_IN_A_ROW);
    } else if (!job->test->only_list) {
        if (ask(&job->reply, &worker_failure, job, &request, err) != 0)
            return -1;
        job->failures_in_a_row = worker_failure.kind ? job->failures_in_a_row + 1 : 0;
        result.verdict = ASSAY_CASE_FAILED;
        snprintf(result.kernel, sizeof result.kernel, "%s", worker_failure.marker.kernel);
        snprintf(result.reason, sizeof result.reason, "%s", worker_failure.detail);
        if (!worker_failure.kind)
            memcpy(&result, job->reply.data, sizeof result);
    }
    tally(job, ((const struct assay_case_label *)job->labels.data)[index].name, &result);
    return 0;
}

static int run_rounds(struct testing *job, struct assay_error *err)
{
    const struct assay_case_label *labels = (const struct assay_case_label *)job->labels.data;
    const size_t *chosen = (const size_t *)job->chosen.data,
                 count = job->chosen.size / sizeof *chosen;
    size_t wanted = count ? assay_max(count * job->test->repeat, job->test->least_cases) : 0,
           light = 0;
    for (size_t i = 0; i < count; i++)
        light += !labels[chosen[i]].heavy;
    struct assay_progress progress;
    assay_progress_start(&progress, (double)wanted, "testing %s", job->backend_name);
    int status = 0;
    for (size_t n = 0; job->total < wanted && status == 0; n++) {
        if (n / count >= job->test->repeat && labels[chosen[n % count]].heavy && light)
            continue;
        status = run_case(job, chosen[n % count], n / count, err);
        assay_progress_add(&progress, 1);
    }
    assay_progress_end(&progress);
    return status;
}

int assay_selftest_run(json_t **result, const struct assay_selftest *test, const char *backend_name,
                       struct assay_link *link, struct assay_error *err)
{
    struct testing job = {
        .test = test, .backend_name = backend_name, .link = link, .cases = json_array()};
    int status = choose_cases(&job, err);
    if (status == 0)
        status = run_rounds(&job, err);
    json_t *untested = json_array();
    for (size_t i = 0; i < link->facts.kernel_count; i++)
        if (!job.tested[i])
            json_array_append_new(untested, json_string(link->facts.kernels[i]));
    *result = json_pack("{ss ss so so so}", "name", backend_name, "device", link->facts.device,
                        "worst_excess", assay_json_number(job.worst_excess), "untested_kernels",
                        untested, "cases", job.cases);
    for (size_t verdict = 0; verdict < ASSAY_CASE_VERDICTS; verdict++)
        json_object_set_new(*result, verdict_names[verdict],
                            json_integer((json_int_t)job.counts[verdict]));
    assay_buffer_free(&job.labels);
    assay_buffer_free(&job.chosen);
    assay_buffer_free(&job.reply);
    if (status == 0 && !*result)
        return assay_fail_machine(err, "out of memory");
    return status;
}
