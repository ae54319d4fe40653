/* What the files that list the self-test's cases are written with. */
#ifndef ASSAY_EVAL_SELFTEST_LISTING_H
#define ASSAY_EVAL_SELFTEST_LISTING_H

#include "eval/selftest/cases.h"

/* With rows of 1024 values, this one starts past element 2^31. */
#define FAR_ROW (((size_t)1 << 21) + 5)

static const enum assay_type_id cache_types[] = {ASSAY_F16, ASSAY_BF16, ASSAY_F32, ASSAY_Q8_0};
static const enum assay_type_id coarse_types[] = {
    ASSAY_Q4_0, ASSAY_Q4_1, ASSAY_Q5_0, ASSAY_Q5_1, ASSAY_IQ4_NL, ASSAY_TURBO3, ASSAY_TURBO4};

struct listing {
    struct assay_buffer *cases;
    struct assay_backend *backend;
    unsigned off; /* for the cases now being listed */
};

/* What a case's pieces point to. */
static float there[1];

static inline struct assay_view matrix(enum assay_type_id type, size_t rows, size_t cols)
{
    struct assay_view view = assay_view_of(&assay_types[type], rows, cols);
    view.data = there;
    return view;
}

static inline struct assay_view matrix_if(bool wanted, size_t rows, size_t cols)
{
    return wanted ? matrix(ASSAY_F32, rows, cols) : (struct assay_view){0};
}

static inline struct assay_view stored(enum assay_type_id type, size_t rows, size_t cols)
{
    struct assay_view view =
        matrix(type, rows, assay_round_up(cols, assay_types[type].block_weights));
    view.stride = assay_row_bytes(view.type, view.cols);
    view.stored = true;
    return view;
}

static inline struct assay_view decoded(const struct listing *list, size_t rows, size_t cols)
{
    const struct assay_type *type = assay_matrix_type(list->backend, list->off);
    return matrix(type ? type->id : ASSAY_F32, rows, cols);
}

static inline struct assay_view matmul_input(const struct listing *list, size_t rows, size_t cols,
                                             bool guarded)
{
    struct assay_view view =
        matrix(assay_matmul_input_type(list->backend, list->off)->id, rows, cols);
    view.matmul_input = true;
    view.row_scale = guarded && view.type->id == ASSAY_F16 ? there : NULL;
    return view;
}

static inline struct assay_routing routing_for(const size_t *crowd)
{
    return (struct assay_routing){crowd[1], crowd[2],         crowd[0] * crowd[2], (int32_t *)there,
                                  there,    (int32_t *)there, (int32_t *)there};
}

/* With switches off, only a case that they change is kept. */
ASSAY_PRINTF(3, 4)
void assay_add_case(struct listing *list, struct assay_case test, const char *format, ...);

/* HEADS, ATTENTION and the delta net; ROUTE and what follows it. */
void assay_list_sequence_cases(struct listing *list);
void assay_list_expert_cases(struct listing *list);

#endif
