#include "quantize/distil/schedule.h"

#include <string.h>

#include "base/random.h"
#include "kernels/device.h"

enum {
    HELD_OUT_SHARE = 8, /* one chunk in so many, up to the next number of tokens */
    MOST_HELD_OUT_TOKENS = 16384,
    /* A GPU repeats the text up to so many tokens. The CPU takes it once. */
    GPU_TOKENS = 1 << 19,
    MOST_EPOCHS = 5,
    MOST_BATCH_TOKENS = 4096,
    FEWEST_STEPS = 128, /* a short text has smaller batches, to make this many */
};

static size_t held_out_chunks(size_t chunks, size_t context)
{
    return assay_min(chunks / HELD_OUT_SHARE, assay_ceil_div(MOST_HELD_OUT_TOKENS, context));
}

size_t assay_distilled_chunks(size_t chunks, size_t context, const struct assay_backend *backend)
{
    const size_t epoch = chunks - held_out_chunks(chunks, context);
    if (assay_is_cpu(backend))
        return epoch;
    return assay_max(epoch, assay_min(assay_ceil_div(GPU_TOKENS, context), MOST_EPOCHS * epoch));
}

static void shuffle(size_t *items, size_t count, uint64_t *random)
{
    for (size_t i = 0; i < count; i++) {
        const size_t other = assay_random(random) % (i + 1), item = items[i];
        items[i] = items[other];
        items[other] = item;
    }
}

int assay_plan_distillation(struct assay_distil_schedule *schedule,
                            const struct assay_chunks *chunks, const struct assay_backend *backend,
                            struct assay_error *err)
{
    const size_t held_out = held_out_chunks(chunks->count, chunks->context),
                 epoch = chunks->count - held_out,
                 trained = assay_distilled_chunks(chunks->count, chunks->context, backend),
                 batch = assay_min(trained / FEWEST_STEPS, MOST_BATCH_TOKENS / chunks->context);
    size_t *order = assay_alloc(held_out + assay_round_up(trained, epoch), sizeof *order, err);
    if (!order)
        return -1;
    uint64_t random = 0;
    for (size_t i = 0; i < chunks->count; i++)
        order[i] = i;
    shuffle(order, chunks->count, &random);
    for (size_t first = chunks->count; first < held_out + trained; first += epoch)
        shuffle(memcpy(order + first, order + first - epoch, epoch * sizeof *order), epoch,
                &random);
    *schedule =
        (struct assay_distil_schedule){order, held_out, epoch, trained, assay_max(batch, 1)};
    return 0;
}
