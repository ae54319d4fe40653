#include "eval/measure.h"

#include <math.h>

#include "engine/tokenizer/tokenizer.h"

int assay_entries_check(const struct assay_entry *entries, size_t count, size_t context,
                        struct assay_error *err)
{
    for (size_t i = 0; i < count; i++) {
        const struct assay_source *source = entries[i].model->source;
        if (assay_same_vocabulary(&entries[0].model->source->keys, &source->keys, err) != 0)
            return assay_fail_in(err, source->name);
        if (assay_pass_check(entries[i].model, entries[i].kv, context, err) != 0)
            return -1;
    }
    return 0;
}

/* Scores `wave`, which starts at chunk `first` of the text, for one entry. */
static int score_against(const struct assay_entry *entry, const struct assay_side *base,
                         const struct assay_chunks *wave, size_t first,
                         struct assay_progress *progress, struct assay_error *err)
{
    struct assay_side side = {
        assay_pass_open(entry->model, base->backend, entry->kv, wave->context, entry->paths, err),
        base->backend, 0};
    int status = -1;
    if (side.pass &&
        assay_pass_forward(side.pass, wave->tokens, wave->first, wave->count, progress, err) == 0)
        status = assay_score_chunks(entry->scores + first * wave->scored, wave, &side, base, err);
    assay_pass_close(side.pass);
    return status;
}

int assay_measure(struct assay_entry *entries, size_t count, const struct assay_chunks *chunks,
                  struct assay_backend *backend, struct assay_error *err)
{
    if (assay_entries_check(entries, count, chunks->context, err) != 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        entries[i].scores =
            assay_alloc(chunks->count * chunks->scored, sizeof(struct assay_score), err);
        if (!entries[i].scores)
            return -1;
    }
    if (chunks->context > entries[0].model->shape.context)
        assay_note(
            "the context of %zu tokens is longer than the %zu that the model was trained for",
            chunks->context, entries[0].model->shape.context);
    struct assay_side base = {assay_pass_open(entries[0].model, backend, entries[0].kv,
                                              chunks->context, entries[0].paths, err),
                              backend, 0};
    if (!base.pass)
        return -1;

    struct assay_progress progress;
    assay_progress_start(&progress, (double)(count * chunks->count), "measuring on %s",
                         backend->name);
    int status = 0;
    size_t step = assay_wave_chunks(backend, chunks->context);
    for (size_t first = 0; first < chunks->count && status == 0; first += step) {
        struct assay_chunks wave =
            assay_chunks_part(*chunks, first, assay_min(step, chunks->count - first));
        status = assay_pass_forward(base.pass, wave.tokens, wave.first, wave.count, &progress, err);
        if (status == 0)
            status = assay_score_chunks(entries[0].scores + first * wave.scored, &wave, &base, NULL,
                                        err);
        for (size_t i = 1; i < count && status == 0; i++)
            status = score_against(&entries[i], &base, &wave, first, &progress, err);
    }
    assay_progress_end(&progress);
    assay_pass_close(base.pass);
    return status;
}

int assay_require_finite(const struct assay_entry *entries, size_t count,
                         const struct assay_chunks *chunks, struct assay_error *err)
{
    char kv[ASSAY_KV_NAME];
    for (const struct assay_entry *entry = entries; entry < entries + count; entry++)
        for (size_t n = 0; n < chunks->count * chunks->scored; n++)
            if (!isfinite(entry->scores[n].nll))
                return assay_fail_check(
                    err,
                    "%s with the %s cache gives logits that are not finite, first "
                    "in chunk %zu at position %zu",
                    entry->model->source->name, assay_kv_name(kv, entry->kv), n / chunks->scored,
                    chunks->first_scored + n % chunks->scored);
    return 0;
}
