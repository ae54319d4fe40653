#include <string.h>

#include "cli/command.h"
#include "models/open.h"

enum {
    LONGEST_LIST = 512, /* a longer one, such as the tokens, is only counted */
    SHOWN_BYTES = 90,
};

static json_t *element_json(const struct assay_key *key, size_t index, size_t *cursor)
{
    if (key->type == ASSAY_VALUE_STRING)
        return assay_json_string(assay_key_next_string(key, cursor));
    double number = assay_key_number(key, index);
    if (key->type == ASSAY_VALUE_BOOL)
        return json_boolean(number != 0);
    bool real = key->type == ASSAY_VALUE_F32 || key->type == ASSAY_VALUE_F64 || number >= 0x1p63;
    return real ? assay_json_number(number) : json_integer((json_int_t)number);
}

static json_t *key_json(const struct assay_key *key)
{
    size_t cursor = 0;
    if (!key->is_array)
        return element_json(key, 0, &cursor);
    if (key->count > LONGEST_LIST)
        return json_pack("{ss sI}", "array_of", assay_value_types[key->type].name, "count",
                         (json_int_t)key->count);
    json_t *array = json_array();
    for (size_t i = 0; i < key->count; i++)
        json_array_append_new(array, element_json(key, i, &cursor));
    return array;
}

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

static void report(struct assay_document *document, const json_t *result)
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

static int describe(const struct assay_source *source, const struct arguments *args,
                    struct assay_error *err)
{
    json_t *result = assay_result_new("info", NULL), *metadata = json_object(),
           *tensors = json_array();
    for (size_t i = 0; i < source->keys.count; i++) {
        json_t *name = assay_json_string(assay_string_of(source->keys.items[i].name));
        json_object_set_new(metadata, json_string_value(name), key_json(&source->keys.items[i]));
        json_decref(name);
    }
    for (size_t i = 0; i < source->tensor_count; i++)
        json_array_append_new(tensors, assay_tensor_json(&source->tensors[i]));
    assay_result_set_text(json_object_get(result, "settings"), "model", source->name);
    assay_result_set_count(result, "bytes", source->file_bytes);
    assay_result_set_count(result, "weights", assay_source_weights(source));
    int status = assay_result_merge(result,
                                    json_pack("{so so so}", "bits_per_weight",
                                              assay_json_number(assay_source_bits(source)),
                                              "metadata", metadata, "tensors", tensors),
                                    err);
    if (status == 0)
        status = deliver(args, result, report, err);
    json_decref(result);
    return status;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    struct assay_source *source = assay_open_source(args->positionals[0], err);
    int status =
        source && check_result_paths(args, source, err) == 0 ? describe(source, args, err) : -1;
    assay_source_close(source);
    return status;
}

const struct command command_info = {
    .name = "info",
    .usage = "MODEL",
    .summary = "List a model's metadata and tensors",
    .example = "model.gguf",
    .flags = (const enum flag[]){FLAG_END},
    .least_positionals = 1,
    .most_positionals = 1,
    .run = run,
};
