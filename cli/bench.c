#include "cli/command.h"
#include "eval/reports/cells.h"

static const char *const parts[] = {"evaluation", "prefill", "decode"};

static void print_operations(struct assay_document *document, const json_t *part, const char *name)
{
    const json_t *operations = json_object_get(part, "operations"), *operation;
    size_t index;
    double total = 0;
    json_array_foreach (operations, index, operation)
        total += assay_json_real(operation, "seconds");
    assay_paragraph(document,
                    "Operations of the %s, one at a time: %.3f s, of which matmuls take %.3f s.",
                    name, total, assay_json_real(part, "product_seconds"));
    assay_table_begin(document, "lllrrr", "operation|of|kernel|calls|microseconds each|share");
    json_array_foreach (operations, index, operation) {
        double seconds = assay_json_real(operation, "seconds");
        assay_cell(document, "%s", text_of(operation, "op"));
        assay_cell(document, "%s", text_of(operation, "name"));
        assay_cell(document, "%s", text_of(operation, "kernel"));
        number_cell(document, "%.0f", operation, "calls");
        assay_number_cell(document, "%.1f", 1e6 * seconds / assay_json_real(operation, "calls"));
        assay_number_cell(document, "%.1f%%", 100 * seconds / total);
    }
    assay_table_end(document);
}

static void print(struct assay_document *document, const json_t *result)
{
    const json_t *settings = json_object_get(result, "settings");
    for (size_t i = 0; i < ASSAY_COUNT(parts); i++)
        if (assay_json_member(result, parts[i]))
            print_operations(document, json_object_get(result, parts[i]), parts[i]);
    assay_paragraph(document,
                    "Measured on %s with the %s cache: an evaluation at a context of %.0f, the "
                    "others at a depth of %.0f.",
                    text_of(json_object_get(result, "build"), "device"), text_of(settings, "kv"),
                    assay_json_real(settings, "ctx"), assay_json_real(settings, "depth"));
    assay_table_begin(document, "lrrrlrr",
                      "work|tokens|seconds|tokens a second|limit|its seconds|times the limit");
    for (size_t i = 0; i < ASSAY_COUNT(parts); i++) {
        const json_t *part = assay_json_member(result, parts[i]);
        if (!part)
            continue;
        assay_cell(document, "%s", parts[i]);
        number_cell(document, "%.0f", part, "tokens");
        number_cell(document, "%.3f", part, "seconds");
        number_cell(document, "%.1f", part, "tokens_per_second");
        assay_cell(document, "%s", assay_json_text(part, "limit", "n/a"));
        number_cell(document, "%.3f", part, "limit_seconds");
        assay_number_cell(document, "%.3f",
                          assay_json_real(part, "seconds") /
                              assay_json_real(part, "limit_seconds"));
    }
    assay_table_end(document);
}

const struct command command_bench = {
    .api = &assay_command_bench,
    .summary = "Time an evaluation, prefill and decoding, against the limits of the hardware",
    .examples = "model.gguf -p 512 -n 128 -d 4096",
    .print = print,
};
