#include "eval/shards/shard.h"

#include <unistd.h>

#include "base/blob.h"
#include "base/digest.h"
#include "eval/identity.h"
#include "eval/results.h"

int assay_shard_parse(struct assay_shard *shard, const char *text, struct assay_error *err)
{
    const size_t first = strspn(text, "0123456789");
    const char *second = text + first + (text[first] == '/');
    *shard = (struct assay_shard){.index = strtoull(text, NULL, 10),
                                  .count = strtoull(second, NULL, 10)};
    if (!first || text[first] != '/' || second[strspn(second, "0123456789")] ||
        shard->index >= shard->count)
        return assay_fail(err, "--shard takes I/N, where I counts from 0 to N - 1, not '%s'", text);
    return 0;
}

/* Moves the file on to row `rows`. What was clipped before it is another shard's to count. */
static int skip_records(struct assay_logits_file *file, size_t rows, struct assay_error *err)
{
    if (rows > file->rows_read && assay_logits_skip(file, rows - file->rows_read, err) != 0)
        return -1;
    file->clipped = 0;
    return 0;
}

/* A logits file is known by its first record; through a pipe, only by its name. */
static int add_logits_file(struct assay_fingerprint *content, const struct assay_logits_file *file,
                           struct assay_error *err)
{
    const size_t bytes = assay_record_bytes(file->vocabulary);
    void *record = assay_alloc(bytes, 1, err);
    if (!record)
        return -1;
    if (pread(file->fd, record, bytes, lseek(file->fd, 0, SEEK_CUR)) == (ssize_t)bytes)
        assay_fingerprint_add(content, record, bytes);
    else
        assay_fingerprint_add_text(content, assay_base_name(file->name));
    free(record);
    return 0;
}

static int add_entry(struct assay_fingerprint *content, const struct assay_entry *entry,
                     struct assay_error *err)
{
    char sum[65];
    struct assay_model_hash hash;
    if (entry->file)
        return add_logits_file(content, entry->file, err);
    if (entry->run) {
        if (assay_sha256(sum, assay_entry_name(entry), err) != 0)
            return -1;
        assay_fingerprint_add_text(content, sum);
        return 0;
    }
    if (assay_model_hash_of(&hash, entry->model, err) != 0)
        return -1;
    assay_fingerprint_add(content, &hash, sizeof hash);
    return 0;
}

int assay_shard_cut(struct assay_shard *shard, const struct assay_chunks *whole,
                    const struct assay_entry *entries, size_t count, struct assay_error *err)
{
    shard->whole = shard->part = *whole;
    if (!shard->count)
        return 0;
    if (shard->count > whole->count)
        return assay_fail(err, "%zu chunks do not make %zu shards", whole->count, shard->count);
    const size_t first = shard->index * whole->count / shard->count;
    shard->part =
        assay_chunks_part(*whole, first, (shard->index + 1) * whole->count / shard->count - first);
    assay_fingerprint_add(&shard->content, whole->tokens,
                          whole->count * whole->context * sizeof *whole->tokens);
    for (const struct assay_entry *entry = entries; entry < entries + count; entry++) {
        const bool is_repeated = entry > entries && entry->model && entry->model == entry[-1].model;
        if (is_repeated)
            assay_fingerprint_add_text(&shard->content, "the same model");
        else if (add_entry(&shard->content, entry, err) != 0)
            return -1;
        if (entry->file && skip_records(entry->file, assay_scored_start(whole, first), err) != 0)
            return -1;
    }
    return 0;
}

int assay_shard_describe(json_t *result, const struct assay_shard *shard,
                         const struct assay_entry *entries, size_t count, struct assay_error *err)
{
    const struct assay_chunks *whole = &shard->whole;
    if (!shard->count)
        return 0;
    const size_t bytes = assay_scored_total(&shard->part) * sizeof *entries->scores;
    json_t *scores = json_array(), *drafts = json_array();
    for (const struct assay_entry *entry = entries; entry < entries + count; entry++) {
        json_array_append_new(scores, assay_blob_json(entry->scores, bytes));
        json_array_append_new(drafts,
                              entry->drafts ? assay_blob_json(entry->drafts, bytes) : json_null());
    }
    assay_result_set_count(json_object_get(result, "settings"), "chunks", shard->part.count);
    return assay_result_merge(
        result,
        json_pack("{s{sI sI sI sI ss s{sI sI sI sI sI} so so}}", "shard", "index",
                  (json_int_t)shard->index, "count", (json_int_t)shard->count, "first_chunk",
                  (json_int_t)shard->part.first, "chunks", (json_int_t)shard->part.count, "content",
                  shard->content.text, "whole", "chunks", (json_int_t)whole->count, "context",
                  (json_int_t)whole->context, "first_scored", (json_int_t)whole->first_scored,
                  "lead", (json_int_t)whole->lead, "lack", (json_int_t)whole->lack, "scores",
                  scores, "drafts", drafts),
        err);
}
