#include "eval/saved/layout.h"

#include "base/random.h"

const struct assay_packet_kind assay_saved_run_kind = {"assay-rn", 1, "a saved run", 0};

static int32_t current_token(const struct assay_chunks *chunks, size_t index, size_t vocabulary)
{
    (void)vocabulary;
    return chunks->tokens[index];
}

static int32_t random_token(const struct assay_chunks *chunks, size_t index, size_t vocabulary)
{
    return (int32_t)(assay_random_stream(0, chunks->first * chunks->context + index) % vocabulary);
}

int assay_fill_spot_checks(struct assay_spot_check *spot_checks, struct assay_tile *tile,
                           struct assay_area *memory, struct assay_error *err)
{
    static assay_target_picker *const pickers[ASSAY_SPOT_CHECK_TOKENS] = {
        assay_next_token, current_token, random_token};
    size_t count = ASSAY_SPOT_CHECK_TOKENS * tile->count;
    struct assay_score *scores = assay_alloc(count, sizeof *scores, err);
    int status = -1;
    if (!scores || assay_area_reserve(memory, tile->backend, count * sizeof *scores, err) != 0)
        goto done;
    for (size_t i = 0; i < ASSAY_SPOT_CHECK_TOKENS; i++)
        if (assay_tile_score((struct assay_score *)memory->data + i * tile->count, tile,
                             (struct assay_op){.in = tile->logits}, pickers[i], err) != 0)
            goto done;
    if (tile->backend->download(tile->backend, scores, memory->data, count * sizeof *scores, err) !=
        0)
        goto done;
    for (size_t n = 0; n < count; n++)
        spot_checks[n % tile->count].nlls[n / tile->count] = scores[n].nll;
    status = 0;
done:
    free(scores);
    return status;
}

bool assay_read_protocol(struct assay_chunks *chunks, const json_t *layout)
{
    chunks->count = chunks->available = assay_json_size(layout, "chunks", INT32_MAX);
    chunks->context = assay_json_size(layout, "context", ASSAY_MAX_CONTEXT);
    chunks->first_scored = assay_json_size(layout, "first_scored", chunks->context);
    chunks->scored = chunks->context - 1 - chunks->first_scored;
    chunks->lead = assay_json_size(layout, "lead", chunks->first_scored);
    chunks->lack = assay_json_size(layout, "lack", chunks->context);
    return chunks->count && chunks->first_scored + 1 < chunks->context &&
           chunks->lack < chunks->scored + (chunks->count == 1 ? chunks->lead : 0);
}
