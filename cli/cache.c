#include "cli/command.h"

static void state_cell(struct assay_document *document, const json_t *item)
{
    struct assay_buffer words = {0};
    const json_t *refs = json_object_get(item, "refs");
    assay_buffer_puts(&words, assay_json_flag(item, "finished", true) ? "" : "(unfinished)");
    for (size_t i = 0; i < json_array_size(refs); i++)
        assay_buffer_printf(&words, "%s%s", i ? ", " : "",
                            json_string_value(json_array_get(refs, i)));
    assay_cell(document, "%s", words.failed ? "" : words.data);
    assay_buffer_free(&words);
}

static void print(struct assay_document *document, const json_t *result)
{
    const json_t *items = json_object_get(result, "items");
    char size[32];
    if (json_array_size(items)) {
        assay_table_begin(document, "lllrl", "kind|name|refs|size|last used");
        for (size_t i = 0; i < json_array_size(items); i++) {
            const json_t *item = json_array_get(items, i);
            assay_cell(document, "%s", assay_json_text(item, "kind", ""));
            assay_cell(document, "%s", assay_json_text(item, "name", ""));
            state_cell(document, item);
            assay_cell(document, "%s", assay_format_bytes(size, assay_json_real(item, "bytes")));
            assay_cell(document, "%.10s", assay_json_text(item, "used", ""));
        }
        assay_table_end(document);
    }
    const bool pruned = assay_json_flag(result, "pruned", false);
    assay_paragraph(document, "%zu item(s) %s %s; %s %s.", json_array_size(items),
                    pruned ? "removed from" : "in", assay_json_text(result, "folder", ""),
                    pruned ? "that freed" : "--prune would free",
                    assay_format_bytes(size, assay_json_real(result, "bytes")));
}

const struct command command_cache = {
    .api = &assay_command_cache,
    .summary = "List or prune cached downloads, baselines, sensitivities and evidence",
    .examples = "downloads\n"
                "--older-than 30 --prune\n"
                "hf:HuggingFaceTB/SmolLM2-135M-Instruct baselines --prune",
    .print = print,
};
