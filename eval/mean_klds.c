#include "eval/mean_klds.h"

#include "eval/measure.h"
#include "eval/statistics.h"

int assay_mean_klds(double *klds, const struct assay_model *base,
                    const struct assay_source *const *sources, size_t count,
                    struct assay_chunks chunks, struct assay_backend *backend,
                    struct assay_error *err)
{
    const struct assay_kv kv = {.keys = &assay_types[ASSAY_F16], .values = &assay_types[ASSAY_F16]};
    struct assay_entry *entries = assay_alloc(1 + count, sizeof *entries, err);
    if (!entries)
        return -1;
    int status = -1;
    for (size_t i = 0; i <= count; i++) {
        entries[i] = (struct assay_entry){.model = i ? assay_model_open(sources[i - 1], err) : base,
                                          .kv = kv};
        if (!entries[i].model)
            goto done;
    }
    assay_chunks_score_from(&chunks, 0);
    status = assay_measure(entries, 1 + count, &chunks, backend, err);
    for (size_t i = 0; status == 0 && i < count; i++)
        klds[i] = assay_means(entries[1 + i].scores, assay_scored_total(&chunks)).kld;
done:
    for (size_t i = 0; i <= count; i++) {
        assay_entry_free(&entries[i]);
        if (i)
            free((void *)entries[i].model);
    }
    free(entries);
    return status;
}
