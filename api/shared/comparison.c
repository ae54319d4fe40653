#include "api/shared/comparison.h"

/* The hash takes a reading of the whole base, and serves only to join stored results. */
static bool needs_content(const struct assay_comparison *comparison)
{
    return comparison->eval.request->stores_result && comparison->entries->model;
}

int assay_comparison_measure(struct assay_comparison *comparison, struct assay_error *err)
{
    return assay_eval_measure(comparison->entries, comparison->count,
                              needs_content(comparison) ? &comparison->content : NULL,
                              &comparison->eval, err);
}

static json_t *members_json(const struct assay_comparison *comparison)
{
    const struct assay_chunks *chunks = assay_eval_chunks(&comparison->eval);
    const struct assay_entry *entries = comparison->entries;
    json_t *candidates = json_array();
    for (size_t i = 1; i < comparison->count; i++)
        if (json_array_append_new(
                candidates, assay_entry_json(&entries[i], chunks, &comparison->lexicon)) != 0) {
            json_decref(candidates);
            return NULL;
        }
    return json_pack("{so so so}", "base", assay_entry_json(entries, chunks, NULL), "candidates",
                     candidates, "comparisons",
                     assay_comparisons_json(entries + 1, comparison->count - 1, chunks));
}

json_t *assay_comparison_figures(const struct assay_comparison *comparison, struct assay_error *err)
{
    const struct assay_eval_context *eval = &comparison->eval;
    json_t *figures = assay_eval_result(eval);
    assay_result_set_text(json_object_get(figures, "settings"), "model",
                          eval->loaded.source ? eval->loaded.source->name
                                              : assay_entry_name(comparison->entries));
    if (assay_result_merge(figures, members_json(comparison), err) != 0 ||
        assay_shard_describe(figures, &eval->shard, comparison->entries, comparison->count, err) !=
            0) {
        json_decref(figures);
        return NULL;
    }
    return figures;
}

int assay_comparison_finish(json_t **result, json_t *figures,
                            const struct assay_comparison *comparison, struct assay_error *err)
{
    const struct assay_eval_context *eval = &comparison->eval;
    const struct assay_gates gates = assay_request_gates(eval->request);
    json_t *base = json_object_get(figures, "base");
    if (needs_content(comparison) &&
        assay_content_take(base, &comparison->content, comparison->entries->model, err) != 0)
        return -1;
    assay_set_identity(base, &eval->chunks);
    assay_apply_gates(figures, &gates);
    *result = json_incref(figures);
    if (assay_require_finite(comparison->entries, comparison->count, assay_eval_chunks(eval),
                             err) != 0)
        return -1;
    return assay_require_gates(figures, err);
}

void assay_comparison_close(struct assay_comparison *comparison)
{
    for (size_t i = 0; i < comparison->count; i++)
        assay_entry_free(&comparison->entries[i]);
    free(comparison->entries);
    assay_buffer_free(&comparison->lexicon.bytes);
    assay_eval_close(&comparison->eval);
}
