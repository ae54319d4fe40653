#include "cli/command.h"
#include "eval/reports/cells.h"

static const char *const counts[] = {"passed", "failed", "skipped", "not_run"};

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

static void print_backends(struct assay_document *document, const json_t *result)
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

static void print_build_replay(struct assay_document *document, const json_t *result)
{
    const json_t *finding = json_array_get(json_object_get(result, "findings"), 0),
                 *backend = json_array_get(json_object_get(result, "backends"), 0);
    if (finding)
        assay_paragraph(document, "Fail: %s.", text_of(finding, "reason"));
    else
        assay_paragraph(
            document,
            "Pass: the saved graph is right on %s (%s), and gives the same bits in %.0f runs.",
            text_of(backend, "name"), text_of(backend, "device"),
            assay_json_real(json_object_get(result, "replay"), "least_runs"));
}

/* Only the result of --llama-cpp has a subject. */
static void print(struct assay_document *document, const json_t *result)
{
    if (json_object_get(result, "subject"))
        print_build_replay(document, result);
    else
        print_backends(document, result);
}

const struct command command_selftest = {
    .api = &assay_command_selftest,
    .summary = "Test every kernel, or those that match, against its plain-C reference",
    .examples = "'flash*ratio=3' matvec_q4_k --device cuda\n"
                "--replay fault.graph --llama-cpp llama.cpp/build/bin",
    .print = print,
};
