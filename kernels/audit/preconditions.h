/* What the descriptors' `validate` functions are written with. */
#ifndef ASSAY_KERNELS_AUDIT_PRECONDITIONS_H
#define ASSAY_KERNELS_AUDIT_PRECONDITIONS_H

#include "kernels/ops/info.h"

static inline bool is_count(size_t n)
{
    return n >= 1 && n <= INT32_MAX;
}

/* An absent one passes. */
static inline bool is_f32(const struct assay_view *view, size_t rows, size_t cols)
{
    return !view->data || (view->type->id == ASSAY_F32 && !view->stored && view->rows == rows &&
                           view->cols == cols);
}

static inline bool is_f32_or_f16(const struct assay_view *view)
{
    return !view->stored && (view->type->id == ASSAY_F32 || view->type->id == ASSAY_F16);
}

static inline bool is_head(size_t size, size_t cols)
{
    return size >= 8 && size <= ASSAY_MAX_KEY && size % 8 == 0 && cols % size == 0;
}

static inline bool is_cache(const struct assay_view *view, size_t head_dim)
{
    return view->type->round && !view->stored && is_head(head_dim, view->cols) &&
           head_dim % view->type->block_weights == 0;
}

static inline bool is_matmul_input(const struct assay_view *view)
{
    return is_f32_or_f16(view) && view->matmul_input;
}

/* `weight` is a stack of that many matrices. */
static inline bool matmul_fits(const struct assay_op *op, size_t matrices)
{
    return is_matmul_input(&op->in) && is_f32(&op->out, op->out.rows, op->out.cols) &&
           op->weight.cols == op->in.cols && op->weight.rows == matrices * op->out.cols &&
           (op->weight.stored || op->weight.type == op->in.type) &&
           is_f32(&op->bias, 1, op->out.cols);
}

static inline bool routing_fits(const struct assay_routing *routing)
{
    return routing->experts <= ASSAY_MAX_EXPERTS && is_count(routing->used) &&
           routing->used <= routing->experts && is_count(routing->picks) &&
           routing->picks % routing->used == 0 && routing->weight && routing->order &&
           routing->starts;
}

/* For matmuls by experts: a row of `out` for each pick, and of `in` for each pick or token. */
static inline bool picks_fit(const struct assay_op *op, struct assay_range window)
{
    const struct assay_routing *routing = &op->routing;
    return routing_fits(routing) && op->out.rows == routing->picks &&
           (op->in.rows == routing->picks / routing->used || op->in.rows == routing->picks) &&
           op->in.cols % 8 == 0 && window.first % routing->used == 0 &&
           window.count % routing->used == 0;
}

/* For the recurrent kinds. */
static inline bool recurrence_fits(const struct assay_op *op)
{
    const struct assay_sequences *sequences = &op->sequences;
    const size_t rows = op->out.rows;
    return is_f32(&op->out, rows, op->out.cols) && is_f32(&op->in, rows, op->in.cols) &&
           is_count(sequences->span_count) && sequences->most_rows <= rows &&
           (!op->state.data || is_count(sequences->context));
}

#endif
