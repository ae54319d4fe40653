#include "kernels/pieces.h"

#include <string.h>

#include "base/memory.h"

#define AT(member) offsetof(struct assay_op, member)

static const size_t pointers[ASSAY_PIECE_LIMIT] = {
    [ASSAY_PIECE_INDICES] = AT(indices),
    [ASSAY_PIECE_SLOTS] = AT(slots),
    [ASSAY_PIECE_SPANS] = AT(attention.spans),
    [ASSAY_PIECE_PLACES] = AT(origin.places),
    [ASSAY_PIECE_PICKS] = AT(routing.expert),
    [ASSAY_PIECE_SHARES] = AT(routing.weight),
    [ASSAY_PIECE_ORDER] = AT(routing.order),
    [ASSAY_PIECE_STARTS] = AT(routing.starts),
    [ASSAY_PIECE_OUT] = AT(out),
    [ASSAY_PIECE_IN] = AT(in),
    [ASSAY_PIECE_OTHER] = AT(other),
    [ASSAY_PIECE_THIRD] = AT(third),
    [ASSAY_PIECE_WEIGHT] = AT(weight),
    [ASSAY_PIECE_BIAS] = AT(bias),
    [ASSAY_PIECE_ANGLES] = AT(heads.angles),
    [ASSAY_PIECE_SINKS] = AT(sinks),
    [ASSAY_PIECE_STATE] = AT(state),
    [ASSAY_PIECE_OUT_GUARD] = AT(out.row_scale),
    [ASSAY_PIECE_IN_GUARD] = AT(in.row_scale),
};

_Static_assert(offsetof(struct assay_view, data) == 0, "a view starts with its pointer");

struct assay_view *assay_op_view(const struct assay_op *op, enum assay_piece_id id)
{
    return (struct assay_view *)((char *)op + pointers[id]);
}

size_t assay_op_rows(const struct assay_op *op)
{
    bool by_input = op->kind == ASSAY_OP_HEADS || op->kind == ASSAY_OP_ROUTE ||
                    op->kind == ASSAY_OP_SQUARES || op->kind == ASSAY_OP_DIGEST;
    if (op->kind == ASSAY_OP_DIGEST && op->slots)
        return op->origin.count;
    return by_input ? op->in.rows : op->out.rows;
}

static size_t items_in(const struct assay_op *op, enum assay_piece_id id)
{
    switch (id) {
    case ASSAY_PIECE_SPANS:
        return op->attention.span_count;
    case ASSAY_PIECE_PLACES:
        return op->origin.count;
    case ASSAY_PIECE_PICKS:
    case ASSAY_PIECE_SHARES:
    case ASSAY_PIECE_ORDER:
        return op->routing.picks;
    case ASSAY_PIECE_STARTS:
        return op->routing.experts + 1;
    case ASSAY_PIECE_IN_GUARD:
        return op->in.rows;
    default:
        return assay_op_rows(op);
    }
}

struct assay_piece assay_op_piece(const struct assay_op *op, enum assay_piece_id id)
{
    const char *member = (const char *)op + pointers[id];
    struct assay_piece piece = {0};
    memcpy((void *)&piece.data, member, sizeof piece.data);
    if (!piece.data)
        return piece;
    if (assay_is_view(id)) {
        const struct assay_view *view = (const struct assay_view *)member;
        piece.rows = view->rows;
        piece.stride = view->stride;
        piece.row_bytes = assay_row_bytes(view->type, view->cols);
    } else {
        piece.rows = items_in(op, id);
        piece.stride = piece.row_bytes = id == ASSAY_PIECE_SPANS    ? sizeof(struct assay_span)
                                         : id == ASSAY_PIECE_PLACES ? sizeof(struct assay_place)
                                                                    : 4;
    }
    bool adds = op->accumulate || op->kind == ASSAY_OP_SQUARES || op->kind == ASSAY_OP_DIGEST;
    piece.written =
        op->kind == ASSAY_OP_ROUTE
            ? id >= ASSAY_PIECE_PICKS && id <= ASSAY_PIECE_STARTS
            : id == ASSAY_PIECE_OUT || id == ASSAY_PIECE_OUT_GUARD || id == ASSAY_PIECE_STATE;
    piece.read = !piece.written || id == ASSAY_PIECE_STATE || (id == ASSAY_PIECE_OUT && adds);
    return piece;
}

void assay_op_point(struct assay_op *op, enum assay_piece_id id, void *data)
{
    memcpy((char *)op + pointers[id], (const void *)&data, sizeof data);
}

struct field {
    size_t offset, size;
    bool is_type; /* its word is the type's id plus 1, or 0 for none */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): a member's name cannot have them */
// clang-format off
#define SETTING(member) {AT(member), sizeof((struct assay_op *)0)->member, false}
#define VIEW(view) {AT(view.type), sizeof(void *), true}, SETTING(view.rows), SETTING(view.cols), \
    SETTING(view.stride), SETTING(view.matmul_input), SETTING(view.stored)
// clang-format on
/* NOLINTEND(bugprone-macro-parentheses) */

/* A word each. A setting that is left out here would be missing from the key of a CUDA graph. */
static const struct field fields[] = {
    SETTING(kind),
    SETTING(off),
    SETTING(scale),
    SETTING(epsilon),
    SETTING(accumulate),
    SETTING(centre),
    SETTING(activation),
    SETTING(heads.size),
    SETTING(heads.adjacent),
    SETTING(heads.hadamard),
    SETTING(attention.head_dim),
    SETTING(attention.span_count),
    SETTING(attention.most_rows),
    SETTING(attention.most_keys),
    SETTING(routing.experts),
    SETTING(routing.used),
    SETTING(routing.picks),
    SETTING(origin.count),
    SETTING(heads.signs),
    SETTING(attention.tail),
    SETTING(rounding),
    VIEW(out),
    VIEW(in),
    VIEW(other),
    VIEW(third),
    VIEW(weight),
    VIEW(bias),
    VIEW(heads.angles),
    VIEW(sinks),
    VIEW(state),
    SETTING(heads.normed),
    SETTING(heads.nope_dims),
    SETTING(attention.window),
    SETTING(attention.context),
    SETTING(gating.share),
    SETTING(gating.unnormalized),
    SETTING(gating.groups),
    SETTING(gating.groups_used),
};

_Static_assert(ASSAY_COUNT(fields) == ASSAY_OP_WORDS, "every word is used");

void assay_op_to_words(uint64_t words[ASSAY_OP_WORDS], const struct assay_op *op)
{
    for (size_t i = 0; i < ASSAY_OP_WORDS; i++) {
        const void *member = (const char *)op + fields[i].offset;
        words[i] = 0;
        if (fields[i].is_type) {
            const struct assay_type *type = *(const struct assay_type *const *)member;
            words[i] = type ? type->id + 1 : 0;
        } else {
            memcpy(&words[i], member, fields[i].size);
        }
    }
}

bool assay_op_from_words(struct assay_op *op, const uint64_t words[ASSAY_OP_WORDS],
                         const struct assay_type *types)
{
    for (size_t i = 0; i < ASSAY_OP_WORDS; i++) {
        void *member = (char *)op + fields[i].offset;
        const uint64_t word = fields[i].size == sizeof(bool) ? words[i] != 0 : words[i];
        if (!fields[i].is_type)
            memcpy(member, &word, fields[i].size);
        else if (word > ASSAY_TABLE_LIMIT || (word && !types[word - 1].name))
            return false;
        else
            *(const struct assay_type **)member = word ? &types[word - 1] : NULL;
    }
    return true;
}
