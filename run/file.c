#include "run/file.h"

#include <stdio.h>

#include "gguf/superseded.h"

void assay_run_file_set_name(struct assay_run_file *file, const char *name)
{
    snprintf(file->name, sizeof file->name, "%s", name);
    snprintf(file->partial_name, sizeof file->partial_name, "%s" ASSAY_PARTIAL_MODEL_ENDING,
             file->name);
    snprintf(file->measured_name, sizeof file->measured_name, "%s" ASSAY_MEASURED_ENDING,
             file->name);
}

/* The output was planned before the folder was locked, so its old parts are looked for again. */
int assay_run_file_names(struct assay_buffer *names, const struct assay_run_file *file,
                         struct assay_error *err)
{
    struct assay_parts parts = file->output->parts;
    parts.superseded = (struct assay_buffer){0};
    const int status = assay_superseded_find(&parts, err);
    for (const char *path = NULL; assay_next_word(&path, &parts.superseded);)
        assay_buffer_printf(names, "%s%c", assay_base_name(path), 0);
    assay_buffer_free(&parts.superseded);
    if (status != 0)
        return -1;
    for (size_t i = 0; i < parts.count; i++)
        assay_buffer_printf(names, "%s%c", assay_base_name(parts.items[i].path), 0);
    const json_t *part;
    size_t index;
    json_array_foreach (json_object_get(file->former_record, "parts"), index, part) {
        const char *name = assay_json_text(part, "name", "/");
        if (!strchr(name, '/'))
            assay_buffer_printf(names, "%s%c", name, 0);
    }
    assay_buffer_printf(names, "%s.recipe%c", file->name, 0);
    return assay_buffer_check(names, err);
}

void assay_run_file_free(struct assay_run_file *file)
{
    json_decref(file->settings);
    json_decref(file->last_record);
    json_decref(file->former_record);
    assay_buffer_free(&file->staged_names);
    json_decref(file->made);
    json_decref(file->measured);
    json_decref(file->checks);
}
