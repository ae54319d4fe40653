/* What the writer and the reader of a saved run share. Its frames are: the tokens; the lexicon; the
 * head, in bands of rows; two for each chunk, which hold the head's inputs and their spot checks;
 * and a JSON description. */
#ifndef ASSAY_EVAL_SAVED_LAYOUT_H
#define ASSAY_EVAL_SAVED_LAYOUT_H

#include "base/frames.h"
#include "base/json.h"
#include "eval/tile.h"

extern const struct assay_packet_kind assay_saved_run_kind;

enum {
    ASSAY_TOKENS_FRAME,
    ASSAY_LEXICON_FRAME,
    ASSAY_HEAD_FRAME,
};

enum {
    ASSAY_BAND_ROWS = 2048,
    ASSAY_SPOT_CHECK_TOKENS = 3,
};

/* Of one scored position. */
struct assay_spot_check {
    float guard; /* the head's input is this times what is stored */
    /* -log p of the next token, of the current one, and of one picked at random. */
    float nlls[ASSAY_SPOT_CHECK_TOKENS];
};

/* The size of the numbers in a row of this type. */
static inline size_t assay_number_bytes(const struct assay_type *type)
{
    return assay_is_quantized(type) ? 1 : type->block_bytes;
}

/* Fills the `nlls` of a spot check for each row of `tile`. `memory` is on the tile's back end. */
int assay_fill_spot_checks(struct assay_spot_check *spot_checks, struct assay_tile *tile,
                           struct assay_area *memory, struct assay_error *err);

/* Reads `chunks`, `context`, `first_scored`, `lead` and `lack`. False unless they fit together. */
bool assay_read_protocol(struct assay_chunks *chunks, const json_t *layout);

#endif
