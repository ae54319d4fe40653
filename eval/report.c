#include "eval/report.h"

#include <math.h>
#include <string.h>

#include "eval/cells.h"
#include "eval/check/report.h"

static void describe_setting(struct assay_document *document, const json_t *result)
{
    const json_t *settings = json_object_get(result, "settings");
    assay_paragraph(
        document, "Measured on %s: %.0f chunks of %.0f tokens from %s, second halves scored.",
        text_of(json_object_get(result, "build"), "device"), assay_json_real(settings, "chunks"),
        assay_json_real(settings, "ctx"), text_of(settings, "text"));
}

void assay_report_ppl(struct assay_document *document, const json_t *result)
{
    const json_t *chunks = json_object_get(result, "chunks"), *chunk;
    size_t index;
    double log_sum = 0;
    assay_table_begin(document, "rrr", "chunk|perplexity|so far");
    json_array_foreach (chunks, index, chunk) {
        log_sum += log(assay_json_real(chunk, "ppl"));
        assay_cell(document, "%zu", index);
        number_cell(document, "%.4f", chunk, "ppl");
        assay_number_cell(document, "%.4f", exp(log_sum / (double)(index + 1)));
    }
    assay_table_end(document);
    describe_setting(document, result);
    assay_paragraph(document,
                    "Perplexity %.4f +/- %.4f over %.0f tokens, with the %s cache, in %.1f s.",
                    assay_json_real(result, "ppl"), assay_json_real(result, "ppl_se"),
                    assay_json_real(result, "scored_tokens"), text_of(result, "kv"),
                    assay_json_real(result, "seconds"));
}

static void describe_base(struct assay_document *document, const json_t *result)
{
    const json_t *base = json_object_get(result, "base");
    char size[32];
    assay_paragraph(document, "Base: %s (%s) with the %s cache, perplexity %.4f +/- %.4f.",
                    text_of(base, "name"), assay_format_bytes(size, assay_json_real(base, "bytes")),
                    text_of(base, "kv"), assay_json_real(base, "ppl"),
                    assay_json_real(base, "ppl_se"));
}

static void tabulate_candidates(struct assay_document *document, const json_t *candidates,
                                bool checked)
{
    const json_t *candidate;
    size_t index;
    assay_table_begin(
        document, checked ? "llrrrrrrrrl" : "llrrrrrrrr",
        "file|cache|size|bits|perplexity|mean KLD|+/-|99% KLD|max KLD|same top|check");
    json_array_foreach (candidates, index, candidate) {
        char size[32];
        assay_cell(document, "%s", text_of(candidate, "name"));
        assay_cell(document, "%s", text_of(candidate, "kv"));
        assay_cell(document, "%s", assay_format_bytes(size, assay_json_real(candidate, "bytes")));
        number_cell(document, "%.2f", candidate, "bits_per_weight");
        number_cell(document, "%.4f", candidate, "ppl");
        number_cell(document, "%.6f", candidate, "kld_mean");
        number_cell(document, "%.6f", candidate, "kld_se");
        number_cell(document, "%.4f", candidate, "kld_p99");
        number_cell(document, "%.4f", candidate, "kld_max");
        assay_number_cell(document, "%.1f%%", 100 * assay_json_real(candidate, "same_top"));
        if (checked)
            assay_cell(document, "%s", text_of(candidate, "check"));
    }
    assay_table_end(document);
}

void assay_report_kld(struct assay_document *document, const json_t *result)
{
    describe_setting(document, result);
    describe_base(document, result);
    tabulate_candidates(document, json_object_get(result, "candidates"), false);
}

void assay_report_check(struct assay_document *document, const json_t *result)
{
    const json_t *settings = json_object_get(result, "settings");
    describe_setting(document, result);
    assay_report_verdicts(document, result, text_of(settings, "model"), text_of(settings, "kv"));
}

static void report_checks(struct assay_document *document, const json_t *files)
{
    const json_t *file;
    size_t index;
    const char *excuse = assay_json_text(json_array_get(files, 0), "check_reason", NULL);
    if (excuse) {
        assay_paragraph(document, "The check of the GPU against the CPU was not run: %s.", excuse);
        return;
    }
    assay_heading(document, 2, "The GPU against the CPU");
    json_array_foreach (files, index, file)
        assay_report_verdicts(document, json_object_get(file, "check_result"),
                              text_of(file, "name"), text_of(file, "kv"));
}

static void report_chunks(struct assay_document *document, const json_t *result)
{
    const json_t *files = json_object_get(result, "files"), *file, *chunk;
    const json_t *base = json_object_get(json_object_get(result, "base"), "chunks");
    size_t index, at;
    assay_heading(document, 2, "Each chunk against the base");
    json_array_foreach (files, index, file) {
        assay_heading(document, 3, "%s with the %s cache", text_of(file, "name"),
                      text_of(file, "kv"));
        assay_table_begin(document, "rrrr", "chunk|base perplexity|perplexity|mean KLD");
        json_array_foreach (json_object_get(file, "chunks"), at, chunk) {
            assay_cell(document, "%zu", at);
            number_cell(document, "%.4f", json_array_get(base, at), "ppl");
            number_cell(document, "%.4f", chunk, "ppl");
            number_cell(document, "%.6f", chunk, "kld_mean");
        }
        assay_table_end(document);
    }
}

void assay_report_run(struct assay_document *document, const json_t *result)
{
    const json_t *files = json_object_get(result, "files"),
                 *build = json_object_get(result, "build");
    assay_heading(document, 1, "Quantizations of %s", text_of(result, "title"));
    describe_setting(document, result);
    describe_base(document, result);
    tabulate_candidates(document, files, true);
    report_checks(document, files);
    if (document->medium == ASSAY_TERMINAL)
        return;
    assay_paragraph(document,
                    "KLD is in nats from the base, with exact activations; lower is better. "
                    "Same top is how often both put the same token first. Made by assay %s (%s).",
                    text_of(build, "version"), assay_json_text(build, "commit", "commit unknown"));
    report_chunks(document, result);
}

void assay_report_tensors(struct assay_document *document, const json_t *tensors)
{
    const json_t *tensor, *size;
    size_t index, d;
    assay_table_begin(document, "llrl", "tensor|shape|bytes|type");
    json_array_foreach (tensors, index, tensor) {
        char shape[128] = "";
        json_array_foreach (json_object_get(tensor, "shape"), d, size)
            snprintf(shape + strlen(shape), sizeof shape - strlen(shape), "%s%.0f", d ? " x " : "",
                     json_number_value(size));
        const char *wanted = assay_json_text(tensor, "wanted", NULL);
        assay_cell(document, "%s", text_of(tensor, "name"));
        assay_cell(document, "%s", shape);
        number_cell(document, "%.0f", tensor, "bytes");
        assay_cell(document, "%s%s%s", text_of(tensor, "type"), wanted ? ", a fallback from " : "",
                   wanted ? wanted : "");
    }
    assay_table_end(document);
}
