/* The descriptor of each kind of operation: its operands, its preconditions, its error bound and
 * its self-test cases. Code that copies, stores, audits or tests operations reads this table, and
 * knows no kind by name. Each descriptor has a file in this folder. */
#ifndef ASSAY_KERNELS_OPS_INFO_H
#define ASSAY_KERNELS_OPS_INFO_H

#include "kernels/ops.h"

/* An operand is any memory that an operation points to. Saved operations store them in this order.
 */
enum assay_operand_id {
    /* Small arrays, which say what is used of the views. */
    ASSAY_OPERAND_INDICES,
    ASSAY_OPERAND_SLOTS,
    ASSAY_OPERAND_SPANS,
    ASSAY_OPERAND_PLACES,
    ASSAY_OPERAND_EXPERT_IDS,
    ASSAY_OPERAND_EXPERT_WEIGHTS,
    ASSAY_OPERAND_ORDER,
    ASSAY_OPERAND_STARTS,
    /* Views. A kind may give any from IN_2 to SINKS to a member of its own. */
    ASSAY_OPERAND_OUT,
    ASSAY_OPERAND_IN,
    ASSAY_OPERAND_IN_2,
    ASSAY_OPERAND_IN_3,
    ASSAY_OPERAND_WEIGHT,
    ASSAY_OPERAND_BIAS,
    ASSAY_OPERAND_ANGLES,
    ASSAY_OPERAND_SINKS,
    ASSAY_OPERAND_STATE,
    /* The row scales that guard `out` and `in` against overflow. */
    ASSAY_OPERAND_OUT_GUARD,
    ASSAY_OPERAND_IN_GUARD,
    ASSAY_OPERAND_LIMIT
};

static inline bool assay_is_view(enum assay_operand_id id)
{
    return id >= ASSAY_OPERAND_OUT && id <= ASSAY_OPERAND_STATE;
}

enum assay_operand_use {
    ASSAY_READ = 1 << 0,
    ASSAY_WRITTEN = 1 << 1,
    ASSAY_ACCUMULATED = 1 << 2, /* it is read too, if the operation has `accumulate` set */
    ASSAY_OPTIONAL = 1 << 3,
    ASSAY_RAW = 1 << 4, /* the reference takes its bytes as they are, not decoded to F32 */
};

/* The rows of an operand that some rows of the result depend on. */
enum assay_extent {
    ASSAY_ALL_ROWS,
    ASSAY_RESULT_ROWS,  /* the same rows; in proportion, if it has fewer or more */
    ASSAY_INDEXED_ROWS, /* those in `indices`; without indices, the same as the result's */
    ASSAY_SLOT_ROWS,    /* likewise for `slots` */
    ASSAY_CACHED_ROWS,  /* the keys of those rows' sequences */
    ASSAY_WEIGHT_ROWS,  /* all of them, each for one column of the result */
};

struct assay_operand_info {
    size_t offset; /* of its member in struct assay_op */
    unsigned use;  /* 0 if the kind has no such operand */
    enum assay_extent extent;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): a member's name cannot have them */
/* clang-format off */
#define ASSAY_OPERAND(id, member, use, extent) \
    [ASSAY_OPERAND_##id] = {offsetof(struct assay_op, member), use, extent}

/* Any operation may have the places of its tokens, so every descriptor lists them. */
#define ASSAY_PLACES_OPERAND \
    ASSAY_OPERAND(PLACES, origin.places, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS)

#define ASSAY_ROUTING_OPERANDS(use) \
    ASSAY_OPERAND(EXPERT_IDS, routing.expert, use, ASSAY_ALL_ROWS), \
    ASSAY_OPERAND(EXPERT_WEIGHTS, routing.weight, use, ASSAY_ALL_ROWS), \
    ASSAY_OPERAND(ORDER, routing.order, use, ASSAY_ALL_ROWS), \
    ASSAY_OPERAND(STARTS, routing.starts, use, ASSAY_ALL_ROWS)
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses) */

struct assay_range {
    size_t first, count;
};

/* These are in kernels/audit/. */
struct assay_audit;
struct assay_backend;
struct assay_bounds;
struct assay_error;
struct assay_listing;
struct assay_reference;

struct assay_op_info {
    const char *name;
    struct assay_operand_info operands[ASSAY_OPERAND_LIMIT];
    size_t matmuls;  /* how many matrices of weights multiply the input */
    bool of_weights; /* its rows are a weight's, not tokens' */
    bool recurrent;  /* each row depends on all the rows before it in its sequence */
    bool is_choice;  /* its result has no gradient, so it needs no backward kernel */
    bool takes_bf16; /* a GPU heeds the operation's `bf16` */

    /* The rows that it computes one by one. NULL for the rows of `out`. */
    size_t (*rows)(const struct assay_op *op);

    /* Whether an operation from a file meets the preconditions that kernels take for granted. Its
     * operands are known to be well formed, and those that are not optional to be present. NULL if
     * the kind is never saved. */
    bool (*validate)(const struct assay_op *op, struct assay_range window);
    /* If it has `indices`: what each must be below, or 0 if they are not used. */
    size_t (*index_limit)(const struct assay_op *op);

    /* Runs the reference's operation on `cpu`, with whatever else the bound needs. NULL just runs
     * it. */
    void (*run_reference)(struct assay_reference *reference, struct assay_backend *cpu);

    /* A kind whose result is rows of activations or weights has `bound`, as assay_bound describes
     * it. `prepare_bounds` may be NULL, and so may `state_bound` if a state must be exact. */
    void (*prepare_bounds)(struct assay_bounds *bounds);
    double (*bound)(const struct assay_bounds *bounds, size_t row, size_t col);
    double (*state_bound)(const struct assay_bounds *bounds, const float *exact, size_t count);
    /* Any other kind compares the device's result with the reference's itself. */
    int (*compare)(struct assay_audit *audit, const struct assay_reference *reference,
                   struct assay_error *err);

    void (*list_cases)(struct assay_listing *list);
    /* Changes a case's random F32 values where they would make no sense, or test little. May be
     * NULL. */
    void (*adjust_case)(float *values, size_t row, const struct assay_op *op,
                        enum assay_operand_id id);
    /* Takes from a case the settings that a tape never has. May be NULL. */
    void (*adjust_backward_case)(struct assay_op *op);
};

extern const struct assay_op_info *const assay_ops[ASSAY_OP_LIMIT];

static inline const struct assay_operand_info *assay_operand_info(const struct assay_op *op,
                                                                  enum assay_operand_id id)
{
    return &assay_ops[op->kind]->operands[id];
}

/* Whether row r of the result goes to out[slots[r]]. */
static inline bool assay_scatters_rows(const struct assay_op *op)
{
    return op->slots && assay_operand_info(op, ASSAY_OPERAND_OUT)->extent == ASSAY_SLOT_ROWS;
}

/* An operand as a matrix of bytes. An array has one item to a row. */
struct assay_operand {
    void *data; /* NULL if it is absent */
    size_t rows, stride, row_bytes;
    bool read, written;
};

struct assay_operand assay_op_operand(const struct assay_op *op, enum assay_operand_id id);

/* The member of `op` that is this view; NULL if its kind has none. */
struct assay_view *assay_op_view(const struct assay_op *op, enum assay_operand_id id);

/* Sets the address of an operand that the kind has. */
void assay_op_point(struct assay_op *op, enum assay_operand_id id, void *data);

/* From the start of an operand's first row to the end of its `rows`-th. */
static inline size_t assay_operand_bytes(const struct assay_operand *operand, size_t rows)
{
    return rows ? (rows - 1) * operand->stride + operand->row_bytes : 0;
}

/* The rows that an operation computes one by one. */
size_t assay_op_rows(const struct assay_op *op);

/* For a descriptor's `rows`. */
size_t assay_input_rows(const struct assay_op *op);

#endif
