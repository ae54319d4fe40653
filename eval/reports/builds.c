#include "eval/reports/builds.h"

#include "eval/reports/cells.h"

static void tabulate_precision(struct assay_document *document, const json_t *check)
{
    const json_t *row;
    size_t index;
    if (!length_of(check, "precision"))
        return;
    assay_table_begin(document, "lllrl",
                      "given up by design|in|back end|typical error|turned off by");
    json_array_foreach (json_object_get(check, "precision"), index, row) {
        assay_cell(document, "%s", text_of(row, "what"));
        assay_cell(document, "%s", text_of(row, "in"));
        assay_cell(document, "%s", text_of(row, "backend"));
        assay_number_cell(document, "%.2g%%", 100 * assay_json_real(row, "cost"));
        assay_cell(document, "%s", assay_json_text(row, "switch", "nothing"));
    }
    assay_table_end(document);
}

static void list_lines(struct assay_document *document, const char *lead, const json_t *lines)
{
    struct assay_buffer list = joined(lines, "; ");
    if (list.data)
        assay_paragraph(document, "%s: %s.", lead, list.data);
    assay_buffer_free(&list);
}

static void describe_replay(struct assay_document *document, const json_t *check,
                            const json_t *replay)
{
    struct assay_buffer words = {0};
    const json_t *backend;
    size_t index;
    assay_buffer_printf(
        &words, "Replay judged %.0f operations and %.0f groups of them in %.0f evaluations, on",
        assay_json_real(replay, "operations"), assay_json_real(replay, "fusions"),
        assay_json_real(replay, "evaluations"));
    json_array_foreach (json_object_get(check, "backends"), index, backend)
        assay_buffer_printf(&words, "%s %s (%s; %.0f%% of the matmuls)", index ? " and" : "",
                            text_of(backend, "name"), text_of(backend, "device"),
                            100 * assay_json_real(backend, "share"));
    assay_buffer_printf(&words,
                        ". The worst that passed is at %.2f of its bound. Each evaluation ran "
                        "whole at least %.0f times.",
                        assay_json_real(replay, "worst_excess"),
                        assay_json_real(replay, "least_runs"));
    if (assay_json_real(check, "cleared") > 0)
        assay_buffer_printf(&words, " It cleared %.0f suspect chunk(s).",
                            assay_json_real(check, "cleared"));
    if (assay_json_real(replay, "unordered_sums") > 0)
        assay_buffer_puts(
            &words, " The bits vary from run to run, by no more than the order of a sum explains.");
    if (assay_json_real(replay, "changed_by_cuts") > 0)
        assay_buffer_puts(&words, " Running a graph in pieces changed its bits, within rounding.");
    assay_paragraph(document, "%s", words.failed ? "" : words.data);
    assay_buffer_free(&words);
}

void assay_report_replay(struct assay_document *document, const json_t *check)
{
    const json_t *replay = assay_json_member(check, "replay");
    tabulate_precision(document, check);
    if (replay)
        describe_replay(document, check, replay);
    list_lines(document, "Covered", json_object_get(check, "covered"));
    list_lines(document, "Not covered", json_object_get(check, "not_covered"));
}

void assay_append_evidence(struct assay_buffer *out, const json_t *finding)
{
    assay_buffer_printf(out, " A report for llama.cpp is in %s",
                        text_of(finding, "upstream_report"));
    if (assay_json_member(finding, "evidence"))
        assay_buffer_printf(
            out, ", and the inputs, for assay selftest --llama-cpp BINDIR --replay, in %s",
            text_of(finding, "evidence"));
}
