#include "eval/saved/run_reader.h"

#include <math.h>
#include <omp.h>

#include "base/parallel.h"
#include "engine/step.h"

/* The kind of back end that saved a run remakes its logits bit for bit. Another kind sums in
 * another order, and may differ by this many nats. */
static const double most_gap = 5e-3;

/* Compressed bytes that are read at once. */
static const uint64_t most_ahead = 128 << 20;

static int fail_damaged(const struct assay_saved_run *run, struct assay_error *err)
{
    return assay_fail(err, "%s is damaged: its parts do not fit together", run->frames.input.path);
}

static bool read_layout(struct assay_saved_run *run, const json_t *layout)
{
    struct assay_chunks *chunks = &run->chunks;
    struct assay_view *head = &run->head;
    if (!assay_read_protocol(chunks, layout))
        return false;
    chunks->bos = (int32_t)json_integer_value(json_object_get(layout, "bos"));
    run->input_type = assay_type_by_name(assay_json_text(layout, "input_type", ""));
    run->matmul.scale = (float)assay_json_real(layout, "scale");
    run->cap = (float)json_number_value(json_object_get(layout, "cap"));
    run->build_gap = json_number_value(json_object_get(layout, "build_gap"));
    *head =
        (struct assay_view){.type = assay_type_by_name(assay_json_text(layout, "head_type", "")),
                            .rows = assay_json_size(layout, "vocabulary", ASSAY_MAX_VOCABULARY),
                            .cols = assay_json_size(layout, "width", 1 << 20),
                            .stored = true};
    run->lexicon.count = head->rows;
    return head->rows && head->cols && head->type && head->type->decode &&
           head->cols % head->type->block_weights == 0 &&
           assay_is_backed(head->rows * assay_row_bytes(head->type, head->cols),
                           run->frames.input.size) &&
           (run->input_type == &assay_types[ASSAY_F16] ||
            run->input_type == &assay_types[ASSAY_F32]) &&
           run->frames.count == ASSAY_HEAD_FRAME + assay_ceil_div(head->rows, ASSAY_BAND_ROWS) +
                                    2 * chunks->count + 1;
}

int assay_saved_run_open(struct assay_saved_run *run, const char *path, struct assay_error *err)
{
    struct assay_buffer *text = run->held, tokens = {0};
    if (assay_frames_open(&run->frames, path, &assay_saved_run_kind, err) != 0 ||
        assay_frames_read(text, &run->frames, run->frames.count - 1, 1, err) != 0)
        return -1;
    run->about = assay_json_parse((struct assay_string){text->data, text->size}, err);
    if (!read_layout(run, json_object_get(run->about, "layout")))
        return fail_damaged(run, err);

    int status = assay_frames_read(&tokens, &run->frames, ASSAY_TOKENS_FRAME, sizeof(int32_t), err);
    run->chunks.tokens = (int32_t *)tokens.data;
    if (status != 0 ||
        assay_frames_read(&run->lexicon.bytes, &run->frames, ASSAY_LEXICON_FRAME, 1, err) != 0)
        return -1;
    bool valid = tokens.size == run->chunks.count * run->chunks.context * sizeof(int32_t) &&
                 assay_lexicon_is_valid(&run->lexicon);
    for (size_t i = 0; valid && i < tokens.size / sizeof(int32_t); i++)
        valid = (uint32_t)run->chunks.tokens[i] < run->lexicon.count;
    if (!valid)
        return fail_damaged(run, err);
    return 0;
}

void assay_saved_run_release(struct assay_saved_run *run)
{
    struct assay_area *areas[] = {&run->stored, &run->decoded, &run->inputs,
                                  &run->guards, &run->logits,  &run->scores};
    for (size_t i = 0; i < ASSAY_COUNT(areas); i++)
        assay_area_release(areas[i], run->backend);
    run->backend = NULL;
}

void assay_saved_run_close(struct assay_saved_run *run)
{
    assay_saved_run_release(run);
    for (size_t i = 0; i < ASSAY_COUNT(run->held); i++)
        assay_buffer_free(&run->held[i]);
    assay_buffer_free(&run->gathered);
    assay_buffer_free(&run->lexicon.bytes);
    assay_frames_close(&run->frames);
    free(run->chunks.tokens);
    json_decref(run->about);
}

static size_t first_chunk_frame(const struct assay_saved_run *run)
{
    return run->frames.count - 1 - 2 * run->chunks.count;
}

static int read_held(void *context, size_t index, void *scratch, struct assay_error *err)
{
    (void)scratch;
    struct assay_saved_run *run = context;
    const size_t frame = run->first_held + index, first = first_chunk_frame(run);
    size_t width = assay_number_bytes(run->head.type);
    if (frame >= first)
        width = (frame - first) % 2 ? sizeof(float) : run->input_type->block_bytes;
    return assay_frames_read(&run->held[index], &run->frames, frame, width, err);
}

/* Makes sure that `count` frames are held, from number `first` on, and returns them. If they are
 * not yet, the threads read on at the same time, but not beyond `end`. */
static const struct assay_buffer *hold_frames(struct assay_saved_run *run, size_t first,
                                              size_t count, size_t end, struct assay_error *err)
{
    if (first >= run->first_held && first + count <= run->first_held + run->held_count)
        return &run->held[first - run->first_held];
    const uint64_t *ends = (const uint64_t *)run->frames.ends.data;
    const size_t most =
        assay_min(assay_min(count * (size_t)omp_get_max_threads(), ASSAY_HELD_FRAMES), end - first);
    size_t held = count;
    while (held + count <= most && ends[first + held + count - 1] - ends[first - 1] <= most_ahead)
        held += count;
    run->first_held = first;
    run->held_count = 0;
    if (assay_parallel(read_held, run, held, 0, err) != 0)
        return NULL;
    run->held_count = held;
    return run->held;
}

/* The head is rounded to fp16 if, and only if, the run's own was. */
static int load_head(struct assay_saved_run *run, struct assay_backend *backend,
                     struct assay_error *err)
{
    bool half = run->input_type->id == ASSAY_F16;
    struct assay_op *matmul = &run->matmul;
    struct assay_view stored = run->head;
    stored.stride = assay_row_bytes(stored.type, stored.cols);
    run->backend = backend;
    if (assay_area_reserve(&run->stored, backend, stored.rows * stored.stride, err) != 0)
        return -1;
    stored.data = run->stored.data;
    for (size_t row = 0; row < stored.rows; row += ASSAY_BAND_ROWS) {
        const struct assay_buffer *band = hold_frames(run, ASSAY_HEAD_FRAME + row / ASSAY_BAND_ROWS,
                                                      1, first_chunk_frame(run), err);
        if (!band)
            return -1;
        if (band->size != assay_min(ASSAY_BAND_ROWS, stored.rows - row) * stored.stride)
            return fail_damaged(run, err);
        backend->upload(backend, assay_view_row(&stored, row), band->data, band->size);
    }

    *matmul = (struct assay_op){.kind = ASSAY_OP_MATMUL,
                                .name = "output",
                                .layer = -1,
                                .weight = stored,
                                .scale = matmul->scale,
                                .off = half ? 0 : ASSAY_TENSOR_CORES};
    if (!half && !backend->matrix_type)
        return 0;
    matmul->weight = assay_view_of(run->input_type, stored.rows, stored.cols);
    if (assay_area_reserve(&run->decoded, backend, stored.rows * matmul->weight.stride, err) != 0)
        return -1;
    matmul->weight.data = run->decoded.data;
    assay_op_run(backend, &(struct assay_op){.kind = ASSAY_OP_DECODE,
                                             .name = "output",
                                             .layer = -1,
                                             .out = matmul->weight,
                                             .in = stored});
    return 0;
}

/* Its inputs, and after them its spot checks. */
static const struct assay_buffer *load_chunk(struct assay_saved_run *run, size_t chunk,
                                             struct assay_error *err)
{
    const size_t rows = assay_scored_in(&run->chunks, chunk);
    const struct assay_buffer *parts =
        hold_frames(run, first_chunk_frame(run) + 2 * chunk, 2, run->frames.count - 1, err);
    if (!parts)
        return NULL;
    if (parts[0].size == rows * assay_row_bytes(run->input_type, run->matmul.weight.cols) &&
        parts[1].size == rows * sizeof(struct assay_spot_check))
        return parts;
    fail_damaged(run, err);
    return NULL;
}

/* Gathers the rows from scored position `first` on into `in`, which is on the host. */
static int gather(const struct assay_view *in, struct assay_spot_check *spot_checks,
                  struct assay_saved_run *run, size_t first, struct assay_error *err)
{
    size_t row_bytes = assay_row_bytes(run->input_type, in->cols);
    for (size_t r = 0; r < in->rows; r++) {
        size_t chunk = assay_scored_index(&run->chunks, first + r) / run->chunks.context,
               own = first + r - assay_scored_start(&run->chunks, chunk);
        const struct assay_buffer *parts = load_chunk(run, chunk, err);
        if (!parts)
            return -1;
        const char *stored = parts[0].data + own * row_bytes;
        spot_checks[r] = ((const struct assay_spot_check *)parts[1].data)[own];
        if (in->type->id == ASSAY_F16) {
            memcpy(assay_view_row(in, r), stored, row_bytes);
            in->row_scale[r] = spot_checks[r].guard;
            continue;
        }
        float *x = assay_view_row(in, r);
        run->input_type->decode(x, stored, in->cols);
        for (size_t i = 0; i < in->cols; i++)
            x[i] *= spot_checks[r].guard;
    }
    return 0;
}

static int multiply(struct assay_tile *tile, struct assay_saved_run *run, struct assay_view in,
                    struct assay_error *err)
{
    struct assay_op op = run->matmul;
    op.out = assay_view_of(&assay_types[ASSAY_F32], in.rows, op.weight.rows);
    if (assay_area_fill(&run->inputs, run->backend, in.data, in.rows * in.stride, err) != 0 ||
        assay_area_fill(&run->guards, run->backend, in.row_scale, in.rows * sizeof(float), err) !=
            0 ||
        assay_area_reserve(&run->logits, run->backend, in.rows * op.out.stride, err) != 0)
        return -1;
    op.in = in;
    op.in.data = run->inputs.data;
    op.in.row_scale = in.type->id == ASSAY_F16 ? run->guards.data : NULL;
    op.in.matmul_input = true;
    op.out.data = run->logits.data;
    assay_op_run(run->backend, &op);
    if (run->cap > 0) {
        const struct assay_op capping = assay_capping(op.out, run->cap);
        assay_op_run(run->backend, &capping);
    }
    tile->logits = op.out;
    return 0;
}

/* `spot_checks` has room for as many again. */
static int verify(struct assay_tile *tile, struct assay_saved_run *run,
                  struct assay_spot_check *spot_checks, struct assay_error *err)
{
    const struct assay_spot_check *remade = spot_checks + tile->count;
    if (assay_fill_spot_checks(spot_checks + tile->count, tile, &run->scores, err) != 0)
        return -1;
    for (size_t r = 0; r < tile->count; r++)
        for (size_t i = 0; i < ASSAY_SPOT_CHECK_TOKENS; i++) {
            float own = spot_checks[r].nlls[i], found = remade[r].nlls[i];
            double gap = isnan(own) && isnan(found) ? 0 : fabsf(own - found);
            size_t index = assay_tile_index(tile, r), context = tile->chunks->context;
            if (!(gap <= most_gap + run->build_gap))
                return assay_fail_check(err,
                                        "%s: the logits remade on %s are not the run's own: in "
                                        "chunk %zu at position %zu a -log p is %g, not %g",
                                        run->frames.input.path, run->backend->name,
                                        tile->chunks->first + index / context, index % context,
                                        found, own);
            run->gap = fmax(run->gap, gap);
        }
    return 0;
}

int assay_saved_run_remake(struct assay_tile *tile, struct assay_saved_run *run,
                           struct assay_error *err)
{
    if (!run->backend && load_head(run, tile->backend, err) != 0)
        return -1;
    size_t first =
        assay_scored_start(&run->chunks, tile->chunks->first - run->chunks.first) + tile->first;
    struct assay_view in = assay_view_of(assay_matmul_input_type(run->backend, run->matmul.off),
                                         tile->count, run->matmul.weight.cols);
    if (assay_buffer_resize(&run->gathered, in.rows * in.stride, err) != 0)
        return -1;
    in.data = run->gathered.data;
    in.row_scale = assay_alloc(in.rows, sizeof(float), err);
    struct assay_spot_check *spot_checks = assay_alloc(2 * in.rows, sizeof *spot_checks, err);
    int status = -1;
    if (!in.row_scale || !spot_checks || gather(&in, spot_checks, run, first, err) != 0 ||
        multiply(tile, run, in, err) != 0)
        goto done;
    if (first + tile->count > run->verified && verify(tile, run, spot_checks, err) != 0)
        goto done;
    status = 0;
    run->verified = assay_max(run->verified, first + tile->count);
done:
    free(spot_checks);
    free(in.row_scale);
    return status;
}
