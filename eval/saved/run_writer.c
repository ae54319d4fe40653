#include "eval/saved/run_writer.h"

#include <math.h>

#include "base/frames_writer.h"
#include "engine/tokenizer/lexicon.h"
#include "eval/saved/layout.h"

struct writer {
    struct assay_recorder recorder;
    struct assay_frames_writer *frames;
    const struct assay_chunks *chunks;
    const struct assay_source *source;
    const struct assay_tensor *head;
    json_t *about;

    const struct assay_type *input_type;
    float scale;
    double cap, build_gap;
    size_t chunk;                            /* the one being gathered */
    struct assay_buffer inputs, spot_checks; /* of that chunk */
    struct assay_buffer tile_inputs, tile_guards, tile_spot_checks;
    struct assay_backend *backend;
    struct assay_area memory;
};

static int download(struct assay_buffer *to, struct assay_backend *backend, const void *from,
                    size_t bytes, struct assay_error *err)
{
    if (assay_buffer_resize(to, bytes, err) != 0)
        return -1;
    return backend->download(backend, to->data, from, bytes, err);
}

static int end_chunk(struct writer *writer, struct assay_error *err)
{
    struct assay_buffer *parts[] = {&writer->inputs, &writer->spot_checks};
    for (size_t i = 0; i < ASSAY_COUNT(parts); i++) {
        if (assay_buffer_check(parts[i], err) != 0 ||
            assay_frames_append(writer->frames, parts[i]->data, parts[i]->size,
                                i ? sizeof(float) : writer->input_type->block_bytes, err) != 0)
            return -1;
        parts[i]->size = 0;
    }
    writer->chunk++;
    return 0;
}

static int take(struct assay_recorder *recorder, struct assay_tile *tile, struct assay_error *err)
{
    struct writer *writer = (struct writer *)recorder;
    const struct assay_view *in = &tile->head->in;
    bool guarded = in->row_scale && in->type->id == ASSAY_F16;
    writer->backend = tile->backend;
    writer->input_type = in->type;
    writer->scale = tile->head->scale;
    writer->cap = fmax(writer->cap, tile->cap);
    writer->build_gap = tile->build_gap;
    if (download(&writer->tile_inputs, tile->backend, in->data, in->rows * in->stride, err) != 0 ||
        (guarded && download(&writer->tile_guards, tile->backend, in->row_scale,
                             in->rows * sizeof(float), err) != 0) ||
        assay_buffer_resize(&writer->tile_spot_checks, in->rows * sizeof(struct assay_spot_check),
                            err) != 0)
        return -1;
    struct assay_spot_check *spot_checks = (struct assay_spot_check *)writer->tile_spot_checks.data;
    if (assay_fill_spot_checks(spot_checks, tile, &writer->memory, err) != 0)
        return -1;

    for (size_t r = 0; r < in->rows; r++) {
        spot_checks[r].guard = guarded ? ((const float *)writer->tile_guards.data)[r] : 1;
        assay_buffer_append(&writer->inputs, writer->tile_inputs.data + r * in->stride,
                            assay_row_bytes(in->type, in->cols));
        assay_buffer_append(&writer->spot_checks, &spot_checks[r], sizeof *spot_checks);
        if (writer->spot_checks.size / sizeof *spot_checks ==
                assay_scored_in(writer->chunks, writer->chunk) &&
            end_chunk(writer, err) != 0)
            return -1;
    }
    return assay_buffer_check(&writer->spot_checks, err);
}

static int commit(struct assay_recorder *recorder, struct assay_error *err)
{
    struct writer *writer = (struct writer *)recorder;
    const struct assay_chunks *chunks = writer->chunks;
    json_t *layout = json_pack(
        "{sI sI sI sI sI si sI sI ss ss sf sf}", "chunks", (json_int_t)chunks->count, "context",
        (json_int_t)chunks->context, "first_scored", (json_int_t)chunks->first_scored, "lead",
        (json_int_t)chunks->lead, "lack", (json_int_t)chunks->lack, "bos", chunks->bos,
        "vocabulary", (json_int_t)writer->head->rows, "width", (json_int_t)writer->head->cols,
        "head_type", writer->head->type->name, "input_type", writer->input_type->name, "scale",
        (double)writer->scale, "cap", writer->cap);
    if (writer->build_gap > 0)
        json_object_set_new(layout, "build_gap", json_real(writer->build_gap));
    char *text = NULL;
    if (json_object_set_new(writer->about, "layout", layout) == 0)
        text = json_dumps(writer->about, JSON_COMPACT);
    if (!text)
        return assay_fail_machine(err, "out of memory");
    const int status = assay_frames_append(writer->frames, text, strlen(text), 1, err);
    free(text);
    if (status != 0)
        return -1;
    return assay_frames_commit(writer->frames, err);
}

static void close_writer(struct assay_recorder *recorder)
{
    struct writer *writer = (struct writer *)recorder;
    struct assay_buffer *buffers[] = {&writer->inputs, &writer->spot_checks, &writer->tile_inputs,
                                      &writer->tile_guards, &writer->tile_spot_checks};
    for (size_t i = 0; i < ASSAY_COUNT(buffers); i++)
        assay_buffer_free(buffers[i]);
    assay_area_release(&writer->memory, writer->backend);
    assay_frames_writer_close(writer->frames);
    json_decref(writer->about);
    free(writer);
}

static int read_band(struct assay_buffer *band, const void *context, size_t number,
                     struct assay_error *err)
{
    const struct writer *writer = context;
    const struct assay_tensor *head = writer->head;
    const size_t first = number * ASSAY_BAND_ROWS,
                 rows = assay_min(ASSAY_BAND_ROWS, head->rows - first);
    if (assay_buffer_resize(band, rows * head->row_bytes, err) != 0)
        return -1;
    return writer->source->read(writer->source, head, band->data, first, rows, err);
}

static int write_constants(struct writer *writer, struct assay_error *err)
{
    const struct assay_chunks *chunks = writer->chunks;
    struct assay_lexicon lexicon = {0};
    int status = -1;
    if (assay_lexicon_make(&lexicon, &writer->source->keys, err) != 0 ||
        assay_frames_append(writer->frames, chunks->tokens,
                            chunks->count * chunks->context * sizeof(int32_t), sizeof(int32_t),
                            err) != 0 ||
        assay_frames_append(writer->frames, lexicon.bytes.data, lexicon.bytes.size, 1, err) != 0)
        goto done;
    status = assay_frames_append_made(writer->frames, read_band, writer,
                                      assay_ceil_div(writer->head->rows, ASSAY_BAND_ROWS),
                                      assay_number_bytes(writer->head->type), err);
done:
    assay_buffer_free(&lexicon.bytes);
    return status;
}

struct assay_recorder *assay_saved_run_writer_open(const char *path, bool replace,
                                                   const struct assay_model *model,
                                                   const struct assay_chunks *chunks, json_t *about,
                                                   struct assay_error *err)
{
    if (!model->head.weights[ASSAY_OUTPUT]) {
        assay_fail(err, "%s has neither output.weight nor token_embd.weight", model->source->name);
        return NULL;
    }
    struct writer *writer = assay_alloc(1, sizeof *writer, err);
    if (!writer)
        return NULL;
    *writer = (struct writer){.recorder = {take, commit, close_writer, NULL, true},
                              .chunks = chunks,
                              .source = model->source,
                              .head = model->head.weights[ASSAY_OUTPUT],
                              .cap = model->hparams.logit_cap,
                              .about = json_deep_copy(about)};
    writer->frames = assay_frames_create(path, replace, &assay_saved_run_kind, err);
    if (writer->frames && write_constants(writer, err) == 0)
        return &writer->recorder;
    close_writer(&writer->recorder);
    return NULL;
}

void assay_saved_run_writer_set(struct assay_recorder *writer, const char *name, json_t *value)
{
    json_object_set_new(((struct writer *)writer)->about, name, value);
}
