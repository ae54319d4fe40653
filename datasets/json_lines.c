#include "datasets/json_lines.h"

#include <string.h>

#include "base/json.h"

static int append_document(struct assay_buffer *out, struct assay_string line, size_t number,
                           const char *field, struct assay_error *err)
{
    json_t *object = assay_json_parse(line, err);
    const json_t *value = json_object_get(object, field);
    struct assay_string document = assay_json_bytes(value);
    int status = !object ? assay_fail(err, "line %zu is %s", number, err->message)
                 : !json_is_string(value)
                     ? assay_fail(err, "line %zu has no string '%s'; --text-field names another",
                                  number, field)
                     : 0;
    assay_buffer_puts(out, out->size ? "\n\n" : "");
    assay_buffer_append(out, document.data, document.size);
    json_decref(object);
    return status;
}

int assay_join_json_lines(struct assay_buffer *text, const char *field, struct assay_error *err)
{
    struct assay_buffer out = {0};
    int status = 0;
    for (size_t at = 0, number = 1; at < text->size && status == 0; number++) {
        const char *start = text->data + at, *end = memchr(start, '\n', text->size - at);
        struct assay_string line = {start, end ? (size_t)(end - start) : text->size - at};
        if (strspn(start, " \t\r") < line.size)
            status = append_document(&out, line, number, field, err);
        at += line.size + 1;
    }
    return assay_buffer_replace(text, &out, err) != 0 ? -1 : status;
}
