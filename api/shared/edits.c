#include "api/shared/edits.h"

#include <string.h>

#include "api/arguments.h"
#include "gguf/edits.h"

static int add_template(json_t *edits, const char *path, struct assay_error *err)
{
    struct assay_buffer text = {0};
    int status = assay_read_edited_file(&text, path, ASSAY_MAX_TYPED_BYTES, err);
    if (status == 0 &&
        (text.size == 0 || strlen(text.data) != text.size ||
         json_object_set_new(edits, "tokenizer.chat_template", json_string(text.data)) != 0))
        status = assay_fail(err, "%s: a chat template is text in UTF-8, and not empty", path);
    assay_buffer_free(&text);
    return status;
}

static int add_metadata(json_t *edits, const char *path, struct assay_error *err)
{
    json_t *loaded = NULL;
    if (assay_json_load_path(&loaded, path, err) != 0)
        return -1;
    return assay_result_merge(edits, loaded, err);
}

static int add_edit(json_t *edits, struct assay_edit_option edit, struct assay_error *err)
{
    switch (edit.kind) {
    case ASSAY_SET_KEY:
        return assay_edits_add(edits, edit.text, err);
    case ASSAY_TEMPLATE_FILE:
        return add_template(edits, edit.text, err);
    case ASSAY_METADATA_FILE:
        return add_metadata(edits, edit.text, err);
    case ASSAY_REMOVE_KEY:
        break;
    }
    if (json_object_set_new(edits, edit.text, json_null()) != 0)
        return assay_fail_machine(err, "out of memory");
    return 0;
}

json_t *assay_request_edits(const struct assay_request *request, struct assay_error *err)
{
    json_t *edits = json_object();
    if (!edits) {
        assay_fail_machine(err, "out of memory");
        return NULL;
    }
    for (size_t i = 0; i < request->edits.count; i++)
        if (add_edit(edits, request->edits.items[i], err) != 0) {
            json_decref(edits);
            return NULL;
        }
    return edits;
}

void assay_protect_input_files(struct assay_source *source, const struct assay_request *request)
{
    for (size_t i = 0; i < request->arguments->given_count; i++) {
        const struct assay_given *given = &request->arguments->given[i];
        if ((given->option->traits & ASSAY_INPUT_FILE) && !assay_text_is_named(given->text))
            assay_source_add_file(source, given->text);
    }
}
