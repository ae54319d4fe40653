/* An operation taken apart, for those who copy, compare or store any kind: the pieces of memory
 * that it points to, and its settings as plain words. */
#ifndef ASSAY_KERNELS_PIECES_H
#define ASSAY_KERNELS_PIECES_H

#include "kernels/ops.h"

/* Saved operations depend on this order, and on that of the words. */
enum assay_piece_id {
    /* The small ones, which say what is used of the others. */
    ASSAY_PIECE_INDICES,
    ASSAY_PIECE_SLOTS,
    ASSAY_PIECE_SPANS,
    ASSAY_PIECE_PLACES,
    ASSAY_PIECE_PICKS,
    ASSAY_PIECE_SHARES,
    ASSAY_PIECE_ORDER,
    ASSAY_PIECE_STARTS,
    /* The views, and the guards of two of them. */
    ASSAY_PIECE_OUT,
    ASSAY_PIECE_IN,
    ASSAY_PIECE_OTHER,
    ASSAY_PIECE_THIRD,
    ASSAY_PIECE_WEIGHT,
    ASSAY_PIECE_BIAS,
    ASSAY_PIECE_ANGLES,
    ASSAY_PIECE_SINKS,
    ASSAY_PIECE_STATE,
    ASSAY_PIECE_OUT_GUARD,
    ASSAY_PIECE_IN_GUARD,
    ASSAY_PIECE_LIMIT
};

static inline bool assay_is_view(enum assay_piece_id id)
{
    return id >= ASSAY_PIECE_OUT && id <= ASSAY_PIECE_STATE;
}

/* The member of `op` that such a piece is. */
struct assay_view *assay_op_view(const struct assay_op *op, enum assay_piece_id id);

/* An array is a matrix of one item to a row. */
struct assay_piece {
    void *data; /* NULL if the operation has no such piece */
    size_t rows, stride, row_bytes;
    bool read, written;
};

struct assay_piece assay_op_piece(const struct assay_op *op, enum assay_piece_id id);
void assay_op_point(struct assay_op *op, enum assay_piece_id id, void *data);

/* From the start of a piece's first row to the end of its `rows`-th. */
static inline size_t assay_piece_bytes(const struct assay_piece *piece, size_t rows)
{
    return rows ? (rows - 1) * piece->stride + piece->row_bytes : 0;
}

/* The rows that an operation computes one by one. */
size_t assay_op_rows(const struct assay_op *op);

enum {
    ASSAY_OP_WORDS = 83
};

/* Everything but the names and the pointers. */
void assay_op_to_words(uint64_t words[ASSAY_OP_WORDS], const struct assay_op *op);

/* The reverse. `types` is the table of types. Returns false for a type that is not in it. */
bool assay_op_from_words(struct assay_op *op, const uint64_t words[ASSAY_OP_WORDS],
                         const struct assay_type *types);

#endif
