#include "api/commands.h"
#include "api/results.h"
#include "api/shared/texts.h"
#include "models/open.h"

static int describe(json_t **result, const char *model, const char *text,
                    const struct assay_buffer *ids, struct assay_error *err)
{
    json_t *start = assay_result_new("tokenize", NULL), *tokens = json_array();
    for (size_t i = 0; i < ids->size / sizeof(int32_t); i++)
        json_array_append_new(tokens, json_integer(((const int32_t *)ids->data)[i]));
    assay_result_set_text(json_object_get(start, "settings"), "model", model);
    assay_result_set_text(json_object_get(start, "settings"), "text", text);
    return assay_finish_result(result, start, json_pack("{so}", "tokens", tokens), err);
}

static int run(json_t **result, const struct assay_request *request, struct assay_error *err)
{
    const struct assay_text_spec spec = assay_test_text(request);
    struct assay_source *source = assay_open_source(request->positionals[0], err);
    struct assay_buffer text = {0}, ids = {0};
    int32_t bos;
    int status = -1;
    if (!source || assay_check_result_paths(request, source, err) != 0 ||
        assay_text_load(&text, spec, err) != 0 ||
        assay_text_tokens(&ids, &text, spec.parse_special, &source->keys, &bos, err) != 0)
        goto done;
    status = describe(result, source->name, spec.name, &ids, err);
done:
    assay_buffer_free(&ids);
    assay_buffer_free(&text);
    assay_source_close(source);
    return status;
}

const struct assay_command assay_command_tokenize = {
    .name = "tokenize",
    .usage = "MODEL --text TEXT",
    .bit = ASSAY_IN_TOKENIZE,
    .least_positionals = 1,
    .most_positionals = 1,
    .run = run,
};
