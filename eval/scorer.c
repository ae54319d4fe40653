#include "eval/scorer.h"

#include "kernels/area.h"

struct scoring {
    const struct assay_chunks *chunks;
    const struct assay_side *tested, *base;
    struct assay_backend *judge; /* where SCORE runs */
    int32_t *indices;            /* on the host, for one tile */
    struct assay_area targets, scores, moved;
};

/* Where the n-th scored position is among the tokens. */
static size_t token_index(const struct assay_chunks *chunks, size_t n)
{
    return n / chunks->scored * chunks->context + chunks->first_scored + n % chunks->scored;
}

static int logits_of(struct assay_view *logits, const struct scoring *job,
                     const struct assay_side *side, size_t first, size_t count,
                     struct assay_error *err)
{
    for (size_t i = 0; i < count; i++)
        job->indices[i] = (int32_t)(side->first_chunk * job->chunks->context +
                                    token_index(job->chunks, first + i));
    return assay_pass_logits(logits, side->pass, job->indices, count, err);
}

static int move_to_judge(struct assay_view *logits, struct scoring *job, struct assay_error *err)
{
    struct assay_backend *from = job->tested->backend;
    size_t bytes = logits->rows * logits->stride;
    void *host = assay_alloc(bytes, 1, err);
    int status = -1;
    if (host && from->download(from, host, logits->data, bytes, err) == 0)
        status = assay_area_fill(&job->moved, job->judge, host, bytes, err);
    free(host);
    logits->data = job->moved.data;
    return status;
}

static int score_tile(struct scoring *job, size_t first, size_t count, struct assay_error *err)
{
    struct assay_op op = {
        .kind = ASSAY_OP_SCORE,
        .name = "score",
        .layer = -1,
        .out = {.data = (struct assay_score *)job->scores.data + first,
                .type = &assay_types[ASSAY_F32],
                .rows = count,
                .cols = sizeof(struct assay_score) / sizeof(float),
                .stride = sizeof(struct assay_score)},
    };
    if (logits_of(&op.in, job, job->tested, first, count, err) != 0 ||
        (job->base && logits_of(&op.other, job, job->base, first, count, err) != 0) ||
        (job->tested->backend != job->judge && move_to_judge(&op.in, job, err) != 0))
        return -1;
    for (size_t i = 0; i < count; i++)
        job->indices[i] = job->chunks->tokens[token_index(job->chunks, first + i) + 1];
    if (assay_area_fill(&job->targets, job->judge, job->indices, count * sizeof *job->indices,
                        err) != 0)
        return -1;
    op.indices = job->targets.data;
    op.origin = assay_pass_origin((job->base ? job->base : job->tested)->pass);
    assay_run(job->judge, &op);
    return 0;
}

int assay_score_chunks(struct assay_score *scores, const struct assay_chunks *chunks,
                       const struct assay_side *tested, const struct assay_side *base,
                       struct assay_error *err)
{
    struct assay_backend *judge = base ? base->backend : tested->backend;
    size_t total = chunks->count * chunks->scored, tile = assay_max(judge->tile_rows / 4, 1);
    struct scoring job = {.chunks = chunks,
                          .tested = tested,
                          .base = base,
                          .judge = judge,
                          .indices = assay_alloc(tile, sizeof(int32_t), err)};
    int status =
        job.indices ? assay_area_reserve(&job.scores, judge, total * sizeof *scores, err) : -1;
    for (size_t first = 0; first < total && status == 0; first += tile)
        status = score_tile(&job, first, assay_min(tile, total - first), err);
    if (status == 0)
        status = judge->download(judge, scores, job.scores.data, total * sizeof *scores, err);
    assay_area_release(&job.moved, judge);
    assay_area_release(&job.scores, judge);
    assay_area_release(&job.targets, judge);
    free(job.indices);
    return status;
}
