#include <string.h>

#include "cli/command.h"

enum {
    SHOWN_BYTES = 90 /* of a value */
};

static void value_cell(struct assay_document *document, const json_t *value)
{
    if (json_is_object(value)) {
        assay_cell(document, "%.0f values of %s", assay_json_real(value, "count"),
                   assay_json_text(value, "array_of", ""));
        return;
    }
    char *dumped =
        json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(7));
    const char *text = dumped ? dumped : assay_json_bytes(value).data;
    size_t size = strnlen(text, SHOWN_BYTES);
    while ((text[size] & 0xc0) == 0x80)
        size--;
    assay_cell(document, "%.*s%s", (int)size, text, text[size] ? "..." : "");
    free(dumped);
}

static void print(struct assay_document *document, const json_t *result)
{
    const json_t *tensors = json_object_get(result, "tensors");
    const char *name;
    json_t *value;
    char size[32];
    assay_table_begin(document, "ll", "key|value");
    json_object_foreach (json_object_get(result, "metadata"), name, value) {
        assay_cell(document, "%s", name);
        value_cell(document, value);
    }
    assay_table_end(document);
    assay_report_tensors(document, tensors);
    assay_paragraph(document, "%zu tensors, %.0f weights, %s, %.2f bits per weight.",
                    json_array_size(tensors), assay_json_real(result, "weights"),
                    assay_format_bytes(size, assay_json_real(result, "bytes")),
                    json_number_value(json_object_get(result, "bits_per_weight")));
}

const struct command command_info = {
    .api = &assay_command_info,
    .summary = "List a model's metadata and tensors",
    .examples = "model.gguf",
    .print = print,
};
