#include "eval/selftest/selftest.h"

#include <strings.h>

#include "api/shared/builds.h"
#include "api/shared/workers.h"
#include "eval/reports/cells.h"
#include "kernels/audit/evidence.h"
#include "kernels/ops/info.h"

static const char *const counts[] = {"passed", "failed", "skipped", "not_run"};

struct request {
    struct assay_selftest test;
    struct assay_supervisor settings; /* copied for each back end */
    json_t *result, *backends, *absent;
};

static int test_backend(struct request *request, const char *name,
                        struct assay_supervisor *supervisor, struct assay_error *err)
{
    json_t *backend = NULL;
    int status = assay_supervisor_open(supervisor, err);
    if (status == 0) {
        assay_result_set_device(request->result, &supervisor->link.facts);
        status =
            assay_selftest_run(&backend, &request->test, name ? name : supervisor->link.facts.name,
                               &supervisor->link, err);
    }
    assay_supervisor_close(supervisor);
    assay_result_set_count(backend, "processes", supervisor->processes);
    json_array_append_new(request->backends, backend);
    return status;
}

static void note_absent(struct request *request, const char *name, const char *reason)
{
    json_array_append_new(request->absent, json_pack("{ss so}", "name", name, "reason",
                                                     assay_json_string(assay_string_of(reason))));
}

/* Plain C is the reference, so it is tested only where there is nothing else. */
static int test_cpu(struct request *request, struct assay_error *err)
{
    static const char *const names[] = {"cpu-plain", "cpu-avx2", "cpu-avx512"};
    for (enum assay_isa isa = assay_best_isa() == ASSAY_ISA_PLAIN ? ASSAY_ISA_PLAIN
                                                                  : ASSAY_ISA_AVX2;
         isa < ASSAY_COUNT(names); isa++) {
        struct assay_supervisor supervisor = request->settings;
        supervisor.config.isa = isa;
        supervisor.coredump = false;
        if (isa > assay_best_isa())
            note_absent(request, names[isa], "this processor lacks it");
        else if (test_backend(request, names[isa], &supervisor, err) != 0)
            return -1;
    }
    return 0;
}

static int test_all(struct request *request, const struct arguments *args, struct assay_error *err)
{
    /* An operation was saved by a GPU, and is for one. */
    const char *device = flag_text(args, FLAG_DEVICE, request->test.file ? "cuda" : "auto");
    bool automatic = strcasecmp(device, "auto") == 0 && !request->test.file,
         cpu = strcasecmp(device, "cpu") == 0;
    struct assay_supervisor supervisor = request->settings;
    if (cpu && request->test.file)
        return assay_fail(err, "--replay runs a GPU's operation, so the device cannot be cpu");
    if ((automatic || cpu) && test_cpu(request, err) != 0)
        return -1;
    if (cpu || (set_worker_device(&supervisor, device, err) == 0 &&
                test_backend(request, NULL, &supervisor, err) == 0))
        return 0;
    if (!automatic || !assay_starts_with(err->message, "no GPU"))
        return -1;
    note_absent(request, "cuda", err->message);
    return 0;
}

static void print_cases(struct assay_document *document, const json_t *backend, bool only_list)
{
    const json_t *test;
    size_t index;
    if (!length_of(backend, "cases"))
        return;
    assay_table_begin(document, only_list ? "l" : "lll", "case|verdict|reason");
    json_array_foreach (json_object_get(backend, "cases"), index, test) {
        assay_cell(document, "%s/%s", text_of(backend, "name"), text_of(test, "name"));
        if (only_list)
            continue;
        assay_cell(document, "%s", text_of(test, "verdict"));
        assay_cell(document, "%s: %s", assay_json_text(test, "kernel", "no kernel"),
                   text_of(test, "reason"));
    }
    assay_table_end(document);
}

static void print(struct assay_document *document, const json_t *result)
{
    const json_t *backends = json_object_get(result, "backends"), *backend;
    bool only_list = json_is_true(json_object_get(json_object_get(result, "settings"), "list"));
    size_t index;
    json_array_foreach (backends, index, backend)
        print_cases(document, backend, only_list);
    if (only_list)
        return;
    assay_table_begin(document, "llrrrrrrr",
                      "back end|device|passed|failed|skipped|not run|kernels untested|worst error "
                      "/ bound|processes");
    json_array_foreach (backends, index, backend) {
        assay_cell(document, "%s", text_of(backend, "name"));
        assay_cell(document, "%s", text_of(backend, "device"));
        for (size_t i = 0; i < ASSAY_COUNT(counts); i++)
            number_cell(document, "%.0f", backend, counts[i]);
        assay_cell(document, "%zu", length_of(backend, "untested_kernels"));
        number_cell(document, "%.2f", backend, "worst_excess");
        number_cell(document, "%.0f", backend, "processes");
    }
    assay_table_end(document);
    json_array_foreach (json_object_get(result, "absent"), index, backend)
        assay_paragraph(document, "%s was not tested: %s.", text_of(backend, "name"),
                        text_of(backend, "reason"));
    assay_paragraph(document, "%.0f passed, %.0f failed, %.0f skipped, %.0f not run.",
                    assay_json_real(result, "passed"), assay_json_real(result, "failed"),
                    assay_json_real(result, "skipped"), assay_json_real(result, "not_run"));
}

static int conclude(const struct request *request, const struct arguments *args,
                    struct assay_error *err)
{
    size_t totals[ASSAY_COUNT(counts)] = {0}, index;
    const json_t *backend;
    for (size_t i = 0; i < ASSAY_COUNT(counts); i++) {
        json_array_foreach (request->backends, index, backend)
            totals[i] += (size_t)assay_json_real(backend, counts[i]);
        assay_result_set_count(request->result, counts[i], totals[i]);
    }
    size_t passed = totals[0], failed = totals[1], skipped = totals[2], not_run = totals[3];
    if (passed + failed + skipped + not_run == 0)
        return assay_fail(err, "no case matches; assay selftest --list names them");
    assay_result_set_text(request->result, "verdict",
                          failed               ? "fail"
                          : not_run || !passed ? "incomplete"
                                               : "pass");
    if (deliver(args, request->result, print, err) != 0)
        return -1;
    if (failed)
        return assay_fail_check(err, "%zu of %zu cases failed", failed, passed + failed);
    return passed || request->test.only_list ? 0
                                             : assay_fail_machine(err, "every case was skipped");
}

/* Refuses a damaged file before a device is started. */
static int describe_file(json_t *result, const char *path, struct assay_error *err)
{
    if (assay_ends_with(path, ".graph"))
        return assay_fail(err, "%s is a graph of llama.cpp's, so it needs --llama-cpp BINDIR",
                          path);
    struct assay_snapshot snapshot = {0};
    int status = assay_evidence_load(&snapshot, path, err);
    if (status == 0) {
        assay_note("%s (%s) in layer %ld, saved from the kernel %s",
                   assay_ops[snapshot.op.kind]->name, snapshot.name, snapshot.op.layer,
                   snapshot.kernel);
        assay_result_set_text(json_object_get(result, "settings"), "replay", path);
    }
    assay_snapshot_free(&snapshot);
    return status;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    if (args->values[FLAG_LLAMA_CPP])
        return rerun_in_build(args, err);
    struct request request = {
        .test = {.filters = args->positionals,
                 .filter_count = args->positional_count,
                 .file = args->values[FLAG_REPLAY],
                 .only_list = args->values[FLAG_LIST] != NULL},
        .result = assay_result_new("selftest", NULL),
        .backends = json_array(),
        .absent = json_array(),
    };
    json_object_set(request.result, "backends", request.backends);
    json_object_set(request.result, "absent", request.absent);
    json_object_set_new(json_object_get(request.result, "settings"), "list",
                        json_boolean(request.test.only_list));
    int status = -1;
    if (read_watching(&request.settings, &request.test.repeat, args, err) == 0 &&
        flag_count(&request.test.least_cases, args, FLAG_CASES, 1, INT32_MAX, err) == 0 &&
        check_result_paths(args, NULL, err) == 0 &&
        (!request.test.file || describe_file(request.result, request.test.file, err) == 0) &&
        test_all(&request, args, err) == 0)
        status = conclude(&request, args, err);
    json_decref(request.absent);
    json_decref(request.backends);
    json_decref(request.result);
    return status;
}

const struct command command_selftest = {
    .name = "selftest",
    .usage = "[PATTERN...]",
    .summary = "Test every kernel, or those that match, against its plain-C reference",
    .example = "'flash*ratio=3' matvec_q4_k --device cuda\n"
               "--replay fault.graph --llama-cpp llama.cpp/build/bin",
    .flags = (const enum flag[]){FLAG_DEVICE, FLAG_REPLAY, FLAG_LLAMA_CPP, FLAG_CASES, FLAG_LIST,
                                 WATCHING_FLAGS, FLAG_END},
    .most_positionals = SIZE_MAX,
    .run = run,
};
