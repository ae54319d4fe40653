#include "kernels/ops/info.h"

#include <assert.h>
#include <string.h>

extern const struct assay_op_info assay_decode_info, assay_gather_info, assay_norm_info,
    assay_matmul_info, assay_activate_info, assay_heads_info, assay_attention_info,
    assay_score_info, assay_route_info, assay_experts_info, assay_combine_info, assay_round_info,
    assay_squares_info, assay_digest_info, assay_gated_info, assay_convolve_info, assay_delta_info,
    assay_hadamard_info, assay_scan_info, assay_select_info, assay_dots_info, assay_inject_info,
    assay_kvarn_info, assay_group_norm_info, assay_mix_info;

/* clang-format off */
const struct assay_op_info *const assay_ops[ASSAY_OP_LIMIT] = {
    [ASSAY_OP_DECODE] = &assay_decode_info,
    [ASSAY_OP_GATHER] = &assay_gather_info,
    [ASSAY_OP_NORM] = &assay_norm_info,
    [ASSAY_OP_MATMUL] = &assay_matmul_info,
    [ASSAY_OP_ACTIVATE] = &assay_activate_info,
    [ASSAY_OP_HEADS] = &assay_heads_info,
    [ASSAY_OP_ATTENTION] = &assay_attention_info,
    [ASSAY_OP_SCORE] = &assay_score_info,
    [ASSAY_OP_ROUTE] = &assay_route_info,
    [ASSAY_OP_EXPERTS] = &assay_experts_info,
    [ASSAY_OP_COMBINE] = &assay_combine_info,
    [ASSAY_OP_ROUND] = &assay_round_info,
    [ASSAY_OP_SQUARES] = &assay_squares_info,
    [ASSAY_OP_DIGEST] = &assay_digest_info,
    [ASSAY_OP_GATED] = &assay_gated_info,
    [ASSAY_OP_CONVOLVE] = &assay_convolve_info,
    [ASSAY_OP_DELTA] = &assay_delta_info,
    [ASSAY_OP_HADAMARD] = &assay_hadamard_info,
    [ASSAY_OP_SCAN] = &assay_scan_info,
    [ASSAY_OP_SELECT] = &assay_select_info,
    [ASSAY_OP_DOTS] = &assay_dots_info,
    [ASSAY_OP_INJECT] = &assay_inject_info,
    [ASSAY_OP_KVARN] = &assay_kvarn_info,
    [ASSAY_OP_GROUP_NORM] = &assay_group_norm_info,
    [ASSAY_OP_MIX] = &assay_mix_info,
};
/* clang-format on */

static_assert(offsetof(struct assay_view, data) == 0, "a view starts with its pointer");

static void *member_of(const struct assay_op *op, enum assay_operand_id id)
{
    const struct assay_operand_info *info = assay_operand_info(op, id);
    return info->use ? (char *)op + info->offset : NULL;
}

struct assay_view *assay_op_view(const struct assay_op *op, enum assay_operand_id id)
{
    assert(assay_is_view(id));
    return member_of(op, id);
}

void assay_op_point(struct assay_op *op, enum assay_operand_id id, void *data)
{
    void *member = member_of(op, id);
    assert(member);
    memcpy(member, (const void *)&data, sizeof data);
}

size_t assay_input_rows(const struct assay_op *op)
{
    return op->in.rows;
}

size_t assay_op_rows(const struct assay_op *op)
{
    const struct assay_op_info *info = assay_ops[op->kind];
    return info->rows ? info->rows(op) : op->out.rows;
}

static size_t array_length(const struct assay_op *op, enum assay_operand_id id)
{
    switch (id) {
    case ASSAY_OPERAND_SPANS:
        return op->sequences.span_count;
    case ASSAY_OPERAND_PLACES:
        return op->origin.count;
    case ASSAY_OPERAND_EXPERT_IDS:
    case ASSAY_OPERAND_EXPERT_WEIGHTS:
    case ASSAY_OPERAND_ORDER:
        return op->routing.picks;
    case ASSAY_OPERAND_STARTS:
        return op->routing.experts + 1;
    case ASSAY_OPERAND_IN_GUARD:
        return op->in.rows;
    default:
        return assay_op_rows(op);
    }
}

static size_t item_bytes(enum assay_operand_id id)
{
    switch (id) {
    case ASSAY_OPERAND_SPANS:
        return sizeof(struct assay_span);
    case ASSAY_OPERAND_PLACES:
        return sizeof(struct assay_place);
    default:
        return 4; /* an int32_t or a float */
    }
}

struct assay_operand assay_op_operand(const struct assay_op *op, enum assay_operand_id id)
{
    const void *member = member_of(op, id);
    struct assay_operand operand = {0};
    if (member)
        memcpy((void *)&operand.data, member, sizeof operand.data);
    if (!member || !operand.data)
        return operand;
    if (assay_is_view(id)) {
        const struct assay_view *view = member;
        operand.rows = view->rows;
        operand.stride = view->stride;
        operand.row_bytes = assay_row_bytes(view->type, view->cols);
    } else {
        operand.rows = array_length(op, id);
        operand.stride = operand.row_bytes = item_bytes(id);
    }
    const unsigned use = assay_operand_info(op, id)->use;
    operand.written = use & ASSAY_WRITTEN;
    operand.read = use & ASSAY_READ || (use & ASSAY_ACCUMULATED && op->accumulate);
    return operand;
}
