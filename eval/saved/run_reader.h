/* A saved run, whose logits are made again on any back end and checked against its spot checks. */
#ifndef ASSAY_EVAL_SAVED_RUN_READER_H
#define ASSAY_EVAL_SAVED_RUN_READER_H

#include "base/json.h"
#include "engine/tokenizer/lexicon.h"
#include "eval/saved/layout.h"

enum {
    ASSAY_HELD_FRAMES = 32
};

/* Start from {0}, and close it whatever happens, before the back end that it has used. */
struct assay_saved_run {
    json_t *about;
    struct assay_chunks chunks;
    struct assay_lexicon lexicon;
    struct assay_frames frames;
    double gap;       /* the most that a remade -log p has differed from its spot check, in nats */
    double build_gap; /* is allowed too, if the spot checks are a llama.cpp build's */

    struct assay_view head; /* as it is stored */
    float cap;              /* of the logits; 0 for none */
    struct assay_op matmul; /* its weight is on the back end once that is set */
    const struct assay_type *input_type;
    struct assay_backend *backend;
    struct assay_area stored, decoded, inputs, guards, logits, scores;
    struct assay_buffer held[ASSAY_HELD_FRAMES]; /* the contents of consecutive frames */
    size_t first_held, held_count;
    struct assay_buffer gathered; /* a tile's inputs; fresh pages would cost more than the copy */
    size_t verified;              /* scored positions */
};

int assay_saved_run_open(struct assay_saved_run *run, const char *path, struct assay_error *err);
void assay_saved_run_close(struct assay_saved_run *run);

/* Sets the logits of `tile`, which last until the next call. */
int assay_saved_run_remake(struct assay_tile *tile, struct assay_saved_run *run,
                           struct assay_error *err);

/* Frees the memory that the run holds on a back end. It can still be used. */
void assay_saved_run_release(struct assay_saved_run *run);

#endif
