#include "cli/command.h"

static void print(struct assay_document *document, const json_t *result)
{
    const json_t *id;
    size_t index;
    json_array_foreach (json_object_get(result, "tokens"), index, id)
        assay_buffer_printf(&document->text, "%" JSON_INTEGER_FORMAT "\n", json_integer_value(id));
}

const struct command command_tokenize = {
    .api = &assay_command_tokenize,
    .summary = "Print the token ids that ppl would use, one to a line",
    .examples = "model.gguf --text notes.txt --json -",
    .print = print,
};
