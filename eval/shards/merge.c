#include "eval/shards/merge.h"

#include "base/blob.h"
#include "base/progress.h"
#include "eval/divergence.h"
#include "eval/drafts.h"
#include "eval/reports/cells.h"
#include "eval/results.h"
#include "eval/saved/layout.h"
#include "eval/shards/joining.h"

struct merging {
    json_t *shards; /* in the order of their chunks */
    struct assay_chunks whole;
};

static const json_t *shard_of(const json_t *result)
{
    return json_object_get(result, "shard");
}

static size_t count_in(const json_t *result, const char *name)
{
    return assay_json_size(shard_of(result), name, INT32_MAX);
}

/* The base, or the model of ppl; then the candidates. */
static json_t *entry_of(const json_t *result, size_t index)
{
    if (index)
        return json_array_get(candidates_of(result), index - 1);
    json_t *base = json_object_get(result, "base");
    return base ? base : (json_t *)result;
}

/* The name of a setting that differs, or NULL. Names and machines do not change the figures. */
static const char *difference(const json_t *a, const json_t *b)
{
    static const char *const free_to_differ[] = {"chunks", "threads", "device", "model",
                                                 "text",   "timeout", NULL};
    const json_t *settings = json_object_get(b, "settings");
    const char *name;
    json_t *value;
    if (strcmp(text_of(a, "command"), text_of(b, "command")) != 0)
        return "command";
    json_object_foreach (json_object_get(a, "settings"), name, value)
        if (!assay_listed(name, free_to_differ) &&
            !json_equal(value, json_object_get(settings, name)))
            return name;
    for (size_t i = 0; entry_of(a, i) || entry_of(b, i); i++)
        if (!entry_of(a, i) || !entry_of(b, i) ||
            strcmp(text_of(entry_of(a, i), "kv"), text_of(entry_of(b, i), "kv")) != 0)
            return "candidates or caches";
    if (!json_equal(json_object_get(shard_of(a), "whole"), json_object_get(shard_of(b), "whole")))
        return "number of chunks";
    if (strcmp(text_of(shard_of(a), "content"), text_of(shard_of(b), "content")) != 0)
        return "text or models";
    return NULL;
}

static int put_in_order(struct merging *job, const json_t *shards, struct assay_error *err)
{
    json_t *shard, *first = json_array_get(shards, 0);
    size_t index;
    bool alike = true;
    json_array_foreach (shards, index, shard) {
        const char *name = difference(first, shard);
        size_t at = index;
        if (name)
            return assay_fail(err, "shards %zu and %zu are not of one run: they differ in their %s",
                              count_in(first, "index"), count_in(shard, "index"), name);
        while (at && count_in(json_array_get(job->shards, at - 1), "first_chunk") >
                         count_in(shard, "first_chunk"))
            at--;
        if (json_array_insert(job->shards, at, shard) != 0)
            return assay_fail_machine(err, "out of memory");
        alike &= json_equal(json_object_get(first, "build"), json_object_get(shard, "build"));
    }
    if (!alike)
        assay_note(
            "the shards come from different devices or builds; the result names the first's");
    return 0;
}

static int check_coverage(const struct merging *job, struct assay_error *err)
{
    size_t next = 0;
    for (size_t i = 0; i <= json_array_size(job->shards); i++) {
        const json_t *shard = json_array_get(job->shards, i);
        const size_t first = shard ? count_in(shard, "first_chunk") : job->whole.count,
                     count = count_in(shard, "chunks");
        if (shard && (!count || first + count > job->whole.count ||
                      count != length_of(entry_of(shard, 0), "chunks")))
            return assay_fail(err, "shard %zu is damaged", count_in(shard, "index"));
        if (first > next)
            return assay_fail(err, "the shards leave a gap: chunks %zu to %zu are missing", next,
                              first - 1);
        if (first < next)
            return assay_fail(err, "the shards overlap: chunk %zu is in two of them", first);
        next += count;
    }
    return 0;
}

static json_t *entries_at(const struct merging *job, size_t index)
{
    json_t *entries = json_array();
    for (size_t i = 0; i < json_array_size(job->shards); i++)
        json_array_append(entries, entry_of(json_array_get(job->shards, i), index));
    return entries;
}

/* `name` is that of the shards' list of scores. */
static int gather_scores(struct assay_score **all, const struct merging *job, const char *name,
                         size_t index, struct assay_error *err)
{
    struct assay_buffer scores = {0};
    int status = 0;
    for (size_t i = 0; i < json_array_size(job->shards) && status == 0; i++) {
        const json_t *shard = json_array_get(job->shards, i);
        const size_t first = count_in(shard, "first_chunk"),
                     count = assay_scored_start(&job->whole, first + count_in(shard, "chunks")) -
                             assay_scored_start(&job->whole, first);
        if (assay_blob_read(&scores, json_array_get(json_object_get(shard_of(shard), name), index),
                            count * sizeof **all, err) != 0)
            status = assay_fail(err, "shard %zu: %s", count_in(shard, "index"), err->message);
    }
    *all = (struct assay_score *)scores.data;
    return status;
}

/* The worst of all are among the worst of each. */
static json_t *worst_tokens_of(const json_t *entries)
{
    json_t *all = assay_joined(entries, "worst_tokens"), *kept = json_array();
    for (size_t rank = 0; rank < ASSAY_WORST_TOKENS && json_array_size(all); rank++) {
        size_t worst = 0;
        for (size_t i = 0; i < json_array_size(all); i++)
            if (fmin(assay_json_real(json_array_get(all, i), "kld"), INFINITY) >
                fmin(assay_json_real(json_array_get(all, worst), "kld"), INFINITY))
                worst = i;
        json_array_append(kept, json_array_get(all, worst));
        json_array_remove(all, worst);
    }
    json_decref(all);
    return kept;
}

static int rescore_drafts(json_t *object, struct assay_entry *entry, const struct merging *job,
                          size_t index, struct assay_error *err)
{
    const json_t *drafts = json_object_get(shard_of(json_array_get(job->shards, 0)), "drafts");
    if (!json_is_string(json_array_get(drafts, index)))
        return 0;
    if (gather_scores(&entry->drafts, job, "drafts", index, err) != 0)
        return -1;
    json_object_set_new(object, "mtp",
                        assay_drafts_json(entry->drafts, assay_scored_total(&job->whole)));
    return 0;
}

static int rescore(json_t *merged, struct assay_entry *entry, const struct merging *job,
                   size_t index, struct assay_error *err)
{
    json_t *object = entry_of(merged, index);
    if (gather_scores(&entry->scores, job, "scores", index, err) != 0 ||
        assay_result_merge(object,
                           assay_scores_json(entry->scores, &job->whole,
                                             index ? &(struct assay_lexicon){0} : NULL),
                           err) != 0 ||
        rescore_drafts(object, entry, job, index, err) != 0)
        return -1;
    json_t *entries = entries_at(job, index);
    if (index)
        json_object_set_new(object, "worst_tokens", worst_tokens_of(entries));
    assay_set_total(object, entries, "clipped_tokens");
    assay_set_largest(object, entries, "remade_gap");
    json_decref(entries);
    return 0;
}

static int merge_scores(json_t *merged, const struct merging *job, struct assay_error *err)
{
    const size_t count = 1 + json_array_size(candidates_of(merged));
    if (count > ASSAY_MAX_CANDIDATES + 1)
        return assay_fail(err, "there are more candidates than the limit of %d",
                          ASSAY_MAX_CANDIDATES);
    struct assay_entry *entries = assay_alloc(count, sizeof *entries, err);
    if (!entries)
        return -1;

    int status = -1;
    for (size_t i = 0; i < count; i++) {
        if (!json_is_object(entry_of(merged, i))) {
            assay_fail(err, "the shards are damaged");
            goto done;
        }
        if (rescore(merged, &entries[i], job, i, err) != 0)
            goto done;
    }
    if (candidates_of(merged))
        json_object_set_new(merged, "comparisons",
                            assay_comparisons_json(entries + 1, count - 1, &job->whole));
    status = 0;
done:
    for (size_t i = 0; i < count; i++)
        assay_entry_free(&entries[i]);
    free(entries);
    return status;
}

static json_t *merge(struct merging *job, struct assay_error *err)
{
    const json_t *first = json_array_get(job->shards, 0);
    if (!assay_read_protocol(&job->whole, json_object_get(shard_of(first), "whole"))) {
        assay_fail(err, "the shards are damaged");
        return NULL;
    }
    if (check_coverage(job, err) != 0)
        return NULL;
    json_t *merged = json_deep_copy(first);
    if (!merged) {
        assay_fail_machine(err, "out of memory");
        return NULL;
    }
    json_object_del(merged, "shard");
    assay_result_set_count(merged, "shards", json_array_size(job->shards));
    assay_result_set_count(json_object_get(merged, "settings"), "chunks", job->whole.count);
    assay_set_total(merged, job->shards, "seconds");
    assay_set_largest(merged, job->shards, "gpu_memory_peak");
    int status;
    if (strcmp(text_of(merged, "command"), "check") == 0)
        status = assay_join_checks(merged, job->shards, err);
    else
        status = merge_scores(merged, job, err);
    if (status == 0)
        return merged;
    json_decref(merged);
    return NULL;
}

json_t *assay_merge_shards(const json_t *shards, struct assay_error *err)
{
    struct merging job = {.shards = json_array()};
    json_t *merged = NULL;
    if (put_in_order(&job, shards, err) == 0)
        merged = merge(&job, err);
    json_decref(job.shards);
    return merged;
}
