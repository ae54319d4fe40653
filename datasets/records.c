#include "datasets/records.h"

#include <string.h>

#include "base/json.h"

/* `unit` and `number` say where the record is. */
static int append_document(struct assay_buffer *out, const json_t *record, const char *field,
                           const char *unit, size_t number, struct assay_error *err)
{
    const json_t *value = json_object_get(record, field);
    if (!json_is_object(record))
        return assay_fail(err, "%s %zu is not an object with the member '%s'", unit, number, field);
    if (!json_is_string(value))
        return assay_fail(err, "%s %zu has no string '%s'; --text-field names another", unit,
                          number, field);
    const struct assay_string document = assay_json_bytes(value);
    assay_buffer_puts(out, out->size ? "\n\n" : "");
    assay_buffer_append(out, document.data, document.size);
    return 0;
}

static int join_lines(struct assay_buffer *out, const struct assay_buffer *text, const char *field,
                      struct assay_error *err)
{
    for (size_t at = 0, number = 1; at < text->size; number++) {
        const char *start = text->data + at, *end = memchr(start, '\n', text->size - at);
        const struct assay_string line = {start, end ? (size_t)(end - start) : text->size - at};
        at += line.size + 1;
        if (strspn(start, " \t\r") >= line.size)
            continue;
        json_t *record = assay_json_parse(line, err);
        if (!record)
            return assay_fail(err, "line %zu is %s", number, err->message);
        const int status = append_document(out, record, field, "line", number, err);
        json_decref(record);
        if (status != 0)
            return -1;
    }
    return 0;
}

static int join_value(struct assay_buffer *out, const struct assay_buffer *text, const char *field,
                      struct assay_error *err)
{
    json_t *value = assay_json_parse((struct assay_string){text->data, text->size}, err);
    if (!value)
        return assay_fail(err, "it is %s", err->message);
    int status = 0;
    if (json_is_object(value))
        status = append_document(out, value, field, "record", 1, err);
    for (size_t i = 0; i < json_array_size(value) && status == 0; i++)
        status = append_document(out, json_array_get(value, i), field, "record", i + 1, err);
    json_decref(value);
    return status;
}

/* An array, or an object whose brace has a line to itself. */
static bool is_one_value(const struct assay_buffer *text)
{
    if (!text->size)
        return false;
    const char *start = text->data + strspn(text->data, " \t\r\n");
    return *start == '[' || (*start == '{' && start[1 + strspn(start + 1, " \t\r")] == '\n');
}

int assay_join_records(struct assay_buffer *text, const char *field, struct assay_error *err)
{
    struct assay_buffer out = {0};
    int status;
    if (is_one_value(text))
        status = join_value(&out, text, field, err);
    else
        status = join_lines(&out, text, field, err);
    if (status != 0) {
        assay_buffer_free(&out);
        return -1;
    }
    return assay_buffer_replace(text, &out, err);
}
