/* Shorthands for the files that turn JSON into documents. */
#ifndef ASSAY_EVAL_CELLS_H
#define ASSAY_EVAL_CELLS_H

#include "base/json.h"
#include "eval/document.h"

static inline const char *text_of(const json_t *object, const char *name)
{
    return assay_json_text(object, name, "");
}

static inline size_t length_of(const json_t *object, const char *name)
{
    return json_array_size(json_object_get(object, name));
}

static inline void number_cell(struct assay_document *document, const char *format,
                               const json_t *object, const char *name)
{
    assay_number_cell(document, format, assay_json_real(object, name));
}

/* "LEAD (N): a, b, c.", of an array of strings. */
static inline void list_names(struct assay_document *document, const char *lead,
                              const json_t *names)
{
    struct assay_buffer list = {0};
    const json_t *name;
    size_t index;
    json_array_foreach (names, index, name)
        assay_buffer_printf(&list, "%s%s", index ? ", " : "", json_string_value(name));
    assay_paragraph(document, "%s (%zu): %s.", lead, json_array_size(names),
                    list.data ? list.data : "none");
    assay_buffer_free(&list);
}

#endif
