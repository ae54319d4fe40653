#include "eval/scorer.h"

#include "base/parallel.h"

enum {
    HOST_TILE_ROWS = 256
};

struct speaker {
    const struct assay_side *side;
    struct assay_tile tile;
};

struct match {
    struct speaker *tested, *base;
    struct speaker *judge; /* whose back end scores; NULL if the host does */
    struct assay_score *scores;
    struct assay_area results, moved;
};

struct scoring {
    struct speaker *speakers;
    struct match *matches;
    size_t speaker_count, match_count, tile_rows;
};

static bool gives_records(const struct assay_side *side)
{
    return side && (side->file || side->as_records);
}

static struct speaker *speaker_for(struct scoring *job, const struct assay_side *side,
                                   const struct assay_chunks *chunks)
{
    struct speaker *speaker = job->speakers;
    if (!side)
        return NULL;
    while (speaker->side && speaker->side != side)
        speaker++;
    job->speaker_count += !speaker->side;
    *speaker = (struct speaker){side, {.chunks = chunks, .backend = side->backend}};
    return speaker;
}

static int run_head(struct assay_tile *tile, const struct assay_side *side, struct assay_error *err)
{
    int32_t *rows = assay_alloc(tile->count, sizeof *rows, err);
    for (size_t r = 0; rows && r < tile->count; r++)
        rows[r] = (int32_t)(side->first_chunk * tile->chunks->context + assay_tile_index(tile, r));
    int status = rows ? assay_pass_logits(&tile->logits, side->pass, rows, tile->count, err) : -1;
    tile->head = assay_pass_head(side->pass);
    free(rows);
    return status;
}

static int fetch(struct speaker *speaker, size_t first, size_t count, struct assay_error *err)
{
    const struct assay_side *side = speaker->side;
    struct assay_tile *tile = &speaker->tile;
    tile->first = first;
    tile->count = count;
    tile->host.size = 0;
    if (side->file) {
        tile->logits.cols = side->file->vocabulary;
        return assay_buffer_resize(&tile->records, count * assay_record_bytes(tile->logits.cols),
                                   err) != 0
                   ? -1
                   : assay_logits_read(tile->records.data, side->file, count, err);
    }
    int status =
        side->run ? assay_saved_run_remake(tile, side->run, err) : run_head(tile, side, err);
    for (struct assay_recorder *recorder = side->recorder; recorder && status == 0;
         recorder = recorder->next)
        status = recorder->take(recorder, tile, err);
    return status == 0 && side->as_records ? assay_tile_encode(tile, err) : status;
}

static struct assay_distribution distribution_of(const struct speaker *speaker, size_t r)
{
    if (!speaker)
        return (struct assay_distribution){0};
    const struct assay_tile *tile = &speaker->tile;
    if (gives_records(speaker->side))
        return (struct assay_distribution){
            .record =
                (const struct assay_logits_record *)(tile->records.data +
                                                     r * assay_record_bytes(tile->logits.cols))};
    return (struct assay_distribution){
        .logits = (const float *)(tile->host.data + r * tile->logits.stride)};
}

static int score_row(void *context, size_t r, void *scratch, struct assay_error *err)
{
    (void)err;
    const struct match *match = context;
    const struct assay_tile *tile = &match->tested->tile;
    match->scores[tile->first + r] = assay_score_records(
        distribution_of(match->tested, r), distribution_of(match->base, r), tile->logits.cols,
        (size_t)tile->chunks->tokens[assay_tile_index(tile, r) + 1], scratch);
    return 0;
}

static int score_on_host(struct match *match, struct assay_error *err)
{
    if ((!gives_records(match->tested->side) &&
         assay_tile_download(&match->tested->tile, err) != 0) ||
        (match->base && !gives_records(match->base->side) &&
         assay_tile_download(&match->base->tile, err) != 0))
        return -1;
    const struct assay_tile *tile = &match->tested->tile;
    return assay_parallel(score_row, match, tile->count, 2 * tile->logits.cols * sizeof(float),
                          err);
}

static int score_on_backend(struct match *match, struct assay_error *err)
{
    struct assay_tile *tested = &match->tested->tile, *judge = &match->judge->tile;
    struct assay_op op = {.in = tested->logits};
    if (match->base)
        op.base_logits = match->base->tile.logits;
    if (match->judge->side->pass)
        op.origin = assay_pass_origin(match->judge->side->pass);
    if (tested->backend != judge->backend) {
        if (assay_tile_download(tested, err) != 0 ||
            assay_area_fill(&match->moved, judge->backend, tested->host.data, tested->host.size,
                            err) != 0)
            return -1;
        op.in.data = match->moved.data;
    }
    return assay_tile_score((struct assay_score *)match->results.data + tested->first, judge, op,
                            assay_next_token, err);
}

static int add_match(struct scoring *job, const struct assay_pairing *pair,
                     const struct assay_chunks *chunks, struct assay_error *err)
{
    struct match *match = &job->matches[job->match_count++];
    match->tested = speaker_for(job, pair->tested, chunks);
    match->base = speaker_for(job, pair->base, chunks);
    match->scores = pair->scores;
    if (gives_records(pair->tested) || gives_records(pair->base)) {
        job->tile_rows = assay_min(job->tile_rows, HOST_TILE_ROWS);
        return 0;
    }
    match->judge = match->base ? match->base : match->tested;
    struct assay_backend *backend = (pair->base ? pair->base : pair->tested)->backend;
    job->tile_rows = assay_min(job->tile_rows, assay_head_rows(backend));
    return assay_area_reserve(&match->results, backend,
                              assay_scored_total(chunks) * sizeof *pair->scores, err);
}

static int score_tiles(struct scoring *job, size_t total, struct assay_error *err)
{
    for (size_t first = 0; first < total; first += job->tile_rows) {
        for (size_t i = 0; i < job->speaker_count; i++)
            if (fetch(&job->speakers[i], first, assay_min(job->tile_rows, total - first), err) != 0)
                return -1;
        for (struct match *match = job->matches; match < job->matches + job->match_count; match++)
            if ((match->judge ? score_on_backend : score_on_host)(match, err) != 0)
                return -1;
    }
    return 0;
}

int assay_score_pairs(const struct assay_pairing *pairs, size_t count,
                      const struct assay_chunks *chunks, struct assay_error *err)
{
    size_t total = assay_scored_total(chunks);
    struct scoring job = {.speakers = assay_alloc(2 * count, sizeof *job.speakers, err),
                          .matches = assay_alloc(count, sizeof *job.matches, err),
                          .tile_rows = total};
    int status = job.speakers && job.matches ? 0 : -1;
    for (size_t i = 0; i < count && status == 0; i++)
        status = add_match(&job, &pairs[i], chunks, err);
    if (status == 0)
        status = score_tiles(&job, total, err);

    for (size_t i = 0; i < job.match_count; i++) {
        struct match *match = &job.matches[i];
        struct assay_backend *backend = match->judge ? match->judge->tile.backend : NULL;
        if (status == 0 && backend)
            status = backend->download(backend, match->scores, match->results.data,
                                       total * sizeof *match->scores, err);
        assay_area_release(&match->results, backend);
        assay_area_release(&match->moved, backend);
    }
    for (size_t i = 0; i < job.speaker_count; i++)
        assay_tile_free(&job.speakers[i].tile);
    free(job.matches);
    free(job.speakers);
    return status;
}

int assay_score_chunks(struct assay_score *scores, const struct assay_chunks *chunks,
                       const struct assay_side *tested, const struct assay_side *base,
                       struct assay_error *err)
{
    return assay_score_pairs(&(struct assay_pairing){tested, base, scores}, 1, chunks, err);
}
