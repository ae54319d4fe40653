#include "api/shared/eval_context.h"

static void report(struct assay_document *document, const json_t *result)
{
    const json_t *id;
    size_t index;
    json_array_foreach (json_object_get(result, "tokens"), index, id)
        assay_buffer_printf(&document->text, "%" JSON_INTEGER_FORMAT "\n", json_integer_value(id));
}

static int list_tokens(const struct assay_source *source, const struct arguments *args,
                       struct assay_error *err)
{
    struct assay_text_spec spec = read_text_spec(args);
    struct assay_buffer text = {0}, ids = {0};
    int32_t bos;
    int status = assay_text_load(&text, spec, err) != 0
                     ? -1
                     : assay_text_tokens(&ids, &text, spec.parse_special, &source->keys, &bos, err);
    if (status == 0) {
        json_t *result = assay_result_new("tokenize", NULL), *tokens = json_array();
        for (size_t i = 0; i < ids.size / sizeof(int32_t); i++)
            json_array_append_new(tokens, json_integer(((const int32_t *)ids.data)[i]));
        assay_result_set_text(json_object_get(result, "settings"), "model", source->name);
        assay_result_set_text(json_object_get(result, "settings"), "text", spec.name);
        status = assay_result_merge(result, json_pack("{so}", "tokens", tokens), err);
        if (status == 0)
            status = deliver(args, result, report, err);
        json_decref(result);
    }
    assay_buffer_free(&text);
    assay_buffer_free(&ids);
    return status;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    struct assay_source *source = assay_open_source(args->positionals[0], err);
    int status =
        source && check_result_paths(args, source, err) == 0 ? list_tokens(source, args, err) : -1;
    assay_source_close(source);
    return status;
}

const struct command command_tokenize = {
    .name = "tokenize",
    .usage = "MODEL --text TEXT",
    .summary = "Print the token ids that ppl would use, one to a line",
    .example = "model.gguf --text notes.txt --json -",
    .flags = (const enum flag[]){TEXT_FLAGS, FLAG_END},
    .least_positionals = 1,
    .most_positionals = 1,
    .run = run,
};
