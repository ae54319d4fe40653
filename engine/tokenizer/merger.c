#include "engine/tokenizer/merger.h"

enum {
    WINDOW_BYTES = 1024
};

struct pair {
    float cost; /* the lowest goes first */
    int32_t left, result;
    uint32_t size; /* of both symbols when the pair was made: it is stale if that has changed */
};

static bool before(const struct pair *a, const struct pair *b)
{
    return a->cost < b->cost || (a->cost == b->cost && a->left < b->left);
}

static void push(struct assay_buffer *heap, struct pair pair)
{
    assay_buffer_append(heap, &pair, sizeof pair);
    if (heap->failed)
        return;
    struct pair *pairs = (struct pair *)heap->data;
    size_t at = heap->size / sizeof pair - 1;
    for (; at > 0 && before(&pair, &pairs[(at - 1) / 2]); at = (at - 1) / 2)
        pairs[at] = pairs[(at - 1) / 2];
    pairs[at] = pair;
}

static struct pair pop(struct assay_buffer *heap)
{
    struct pair *pairs = (struct pair *)heap->data;
    heap->size -= sizeof *pairs;
    size_t count = heap->size / sizeof *pairs, at = 0;
    struct pair best = pairs[0], last = pairs[count];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && before(&pairs[child + 1], &pairs[child]);
        if (!before(&pairs[child], &last))
            break;
        pairs[at] = pairs[child];
    }
    pairs[at] = last;
    return best;
}

/* Queues symbol `left` and the one after it, if they can be joined. */
static void offer(struct assay_merger *merger, const struct assay_vocabulary *vocabulary,
                  const char *text, int32_t left)
{
    const struct assay_symbol *symbols = (const struct assay_symbol *)merger->symbols.data;
    if (left < 0 || symbols[left].next < 0)
        return;
    const struct assay_symbol *a = &symbols[left], *b = &symbols[a->next];
    uint32_t size = a->size + b->size;
    if (vocabulary->merges) {
        const int32_t ids[2] = {a->id, b->id};
        int32_t rank = assay_map_find(&vocabulary->ranks,
                                      (struct assay_string){(const char *)ids, sizeof ids});
        if (rank >= 0)
            push(&merger->heap,
                 (struct pair){(float)rank, left, vocabulary->merges[rank].result, size});
    } else {
        int32_t id = assay_map_find(&vocabulary->ids, (struct assay_string){text + a->start, size});
        if (id >= 0)
            push(&merger->heap, (struct pair){-vocabulary->scores[id], left, id, size});
    }
}

/* Returns the first of the symbols of text[start..], which `next` links. */
static const struct assay_symbol *merge_window(struct assay_merger *merger,
                                               const struct assay_vocabulary *vocabulary,
                                               struct assay_string text, size_t start)
{
    int32_t count = 0;
    merger->symbols.size = merger->heap.size = 0;
    for (size_t at = start; at < text.size; count++) {
        struct assay_string character = {text.data + at, assay_utf8_length(text.data[at])};
        struct assay_symbol symbol = {(uint32_t)at, (uint32_t)character.size, count - 1,
                                      at + character.size < text.size ? count + 1 : -1,
                                      assay_map_find(&vocabulary->ids, character)};
        assay_buffer_append(&merger->symbols, &symbol, sizeof symbol);
        at += character.size;
    }
    if (merger->symbols.failed)
        return NULL;

    struct assay_symbol *symbols = (struct assay_symbol *)merger->symbols.data;
    for (int32_t i = 0; i < count; i++)
        offer(merger, vocabulary, text.data, i);
    while (merger->heap.size) {
        struct pair pair = pop(&merger->heap);
        struct assay_symbol *a = &symbols[pair.left];
        if (a->size == 0 || a->next < 0 || a->size + symbols[a->next].size != pair.size)
            continue;
        symbols[a->next].size = 0;
        a->size = pair.size;
        a->id = pair.result;
        a->next = symbols[a->next].next;
        if (a->next >= 0)
            symbols[a->next].previous = pair.left;
        offer(merger, vocabulary, text.data, a->previous);
        offer(merger, vocabulary, text.data, pair.left);
    }
    return merger->heap.failed ? NULL : symbols;
}

const struct assay_symbol *assay_merge(size_t *count, struct assay_merger *merger,
                                       const struct assay_vocabulary *vocabulary,
                                       struct assay_string text)
{
    struct assay_buffer *result = &merger->result;
    result->size = *count = 0;
    for (size_t done = 0, back = 2; done < text.size;) {
        size_t end = assay_min(done + WINDOW_BYTES, text.size),
               kept = *count - assay_min(back, *count);
        while (end < text.size && (text.data[end] & 0xc0) == 0x80)
            end++;
        const struct assay_symbol *old = (const struct assay_symbol *)result->data,
                                  *symbols = merge_window(merger, vocabulary,
                                                          (struct assay_string){text.data, end},
                                                          kept ? old[kept].start : 0);
        if (!symbols)
            return NULL;
        if (kept && symbols->size != old[kept].size) {
            back *= 2;
            continue;
        }
        result->size = kept * sizeof *symbols;
        for (int32_t i = 0; i >= 0; i = symbols[i].next)
            assay_buffer_append(result, &symbols[i], sizeof *symbols);
        if (result->failed)
            return NULL;
        *count = result->size / sizeof *symbols;
        done = end;
        back = 2;
    }
    return (const struct assay_symbol *)result->data;
}

void assay_merger_free(struct assay_merger *merger)
{
    assay_buffer_free(&merger->symbols);
    assay_buffer_free(&merger->heap);
    assay_buffer_free(&merger->result);
}
