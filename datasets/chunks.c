#include "datasets/chunks.h"

#include <string.h>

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

static struct assay_chunks cut(int32_t *tokens, size_t count, size_t context, int32_t bos)
{
    for (size_t chunk = 0; bos >= 0 && chunk < count; chunk++)
        tokens[chunk * context] = bos;
    return (struct assay_chunks){.tokens = tokens,
                                 .count = count,
                                 .available = count,
                                 .context = context,
                                 .first_scored = context / 2,
                                 .scored = context - 1 - context / 2,
                                 .bos = bos};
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
    *chunks = cut((int32_t *)ids.data, count, context, bos);
    chunks->count = wanted ? assay_min(wanted, count) : count;
    return 0;
}

int assay_chunks_recut(struct assay_chunks *chunks, const struct assay_chunks *from, size_t context,
                       size_t count, struct assay_error *err)
{
    int32_t *tokens = assay_alloc(count * context, sizeof *tokens, err);
    if (!tokens)
        return -1;
    memcpy(tokens, from->tokens, count * context * sizeof *tokens);
    *chunks = cut(tokens, count, context, from->bos);
    return 0;
}

struct assay_chunks assay_chunks_part(struct assay_chunks chunks, size_t first, size_t count)
{
    chunks.tokens += first * chunks.context;
    chunks.available -= first;
    chunks.first += first;
    chunks.count = count;
    return chunks;
}
