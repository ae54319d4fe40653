#include "datasets/chunks.h"

#include "base/progress.h"
#include "datasets/texts.h"
#include "engine/tokenizer/tokenizer.h"

int assay_text_tokens(struct assay_buffer *ids, const char *spec, const struct assay_keys *keys,
                      int32_t *bos, struct assay_error *err)
{
    struct assay_tokenizer *tokenizer = assay_tokenizer_open(keys, err);
    struct assay_buffer text = {0};
    int status = -1;
    if (tokenizer && assay_text_load(&text, spec, err) == 0) {
        *bos = assay_tokenizer_bos(tokenizer);
        status = assay_tokenize(ids, tokenizer, (struct assay_string){text.data, text.size}, err);
    }
    assay_buffer_free(&text);
    assay_tokenizer_close(tokenizer);
    return status;
}

int assay_chunks_load(struct assay_chunks *chunks, const char *spec, const struct assay_keys *keys,
                      size_t context, size_t wanted, struct assay_error *err)
{
    if (context < 4)
        return assay_fail(err, "a context of %zu tokens leaves nothing to score; the least is 4",
                          context);
    struct assay_buffer ids = {0};
    int32_t bos = -1;
    int status = assay_text_tokens(&ids, spec, keys, &bos, err);
    size_t total = ids.size / sizeof(int32_t), count = total / context;
    if (status == 0 && count < 2)
        status = assay_fail(
            err, "%s is too short: it has %zu tokens, and a context of %zu needs at least %zu",
            spec, total, context, 2 * context);
    if (status != 0) {
        assay_buffer_free(&ids);
        return -1;
    }
    if (wanted > count)
        assay_note("%s has only %zu chunks of %zu tokens, not %zu", spec, count, context, wanted);
    *chunks = (struct assay_chunks){
        .tokens = (int32_t *)ids.data,
        .count = wanted ? assay_min(wanted, count) : count,
        .context = context,
        .first_scored = context / 2,
        .scored = context - 1 - context / 2,
    };
    for (size_t chunk = 0; bos >= 0 && chunk < chunks->count; chunk++)
        chunks->tokens[chunk * context] = bos;
    return 0;
}

struct assay_chunks assay_chunks_part(struct assay_chunks chunks, size_t first, size_t count)
{
    chunks.tokens += first * chunks.context;
    chunks.count = count;
    return chunks;
}
