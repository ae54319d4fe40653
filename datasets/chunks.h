/* A text cut into chunks by llama-perplexity's protocol. Each chunk is evaluated from an empty
 * cache, and its second half is scored. */
#ifndef ASSAY_DATASETS_CHUNKS_H
#define ASSAY_DATASETS_CHUNKS_H

#include "gguf/keys.h"

struct assay_chunks {
    /* [count][context]. If the model uses a BOS token, it replaces the first of each chunk. */
    int32_t *tokens;
    size_t count, context;
    size_t available;    /* chunks that `tokens` holds, of which `count` are wanted */
    size_t first;        /* the number of the first of them in the text */
    size_t first_scored; /* the first position whose logits are scored, against the next token */
    size_t scored;       /* positions in each chunk */
    int32_t bos;         /* or -1 */
};

/* Appends the int32_t ids of the whole text that `spec` names, by the tokenizer in `keys`. */
int assay_text_tokens(struct assay_buffer *ids, const char *spec, const struct assay_keys *keys,
                      int32_t *bos, struct assay_error *err);

/* Takes the first `wanted` chunks of that text, or all if `wanted` is 0. A text that has fewer
 * gives those it has, with a note. Release `tokens` with free(). */
int assay_chunks_load(struct assay_chunks *chunks, const char *spec, const struct assay_keys *keys,
                      size_t context, size_t wanted, struct assay_error *err);

/* A copy of the start of `from`, cut into `count` chunks of another length. */
int assay_chunks_recut(struct assay_chunks *chunks, const struct assay_chunks *from, size_t context,
                       size_t count, struct assay_error *err);

/* `count` chunks from number `first` on, borrowed. */
struct assay_chunks assay_chunks_part(struct assay_chunks chunks, size_t first, size_t count);

#endif
