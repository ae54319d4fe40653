/* HEADS: the norm, RoPE, Hadamard rotation and rounding of each head. */
#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    const struct assay_heads_settings *heads = &op->heads;
    const struct assay_view *angles = &heads->angles;
    const size_t n = heads->hadamard;
    if (!is_f32_or_f16(&op->in) || !is_cache(&op->out, heads->size) ||
        heads->size > ASSAY_MAX_HEAD || op->in.cols != op->out.cols ||
        (!op->slots && op->in.rows != op->out.rows) || !is_f32(&op->weight, 1, heads->size))
        return false;
    if (heads->nope_dims % 8 || heads->nope_dims >= heads->size)
        return false;
    const bool rotation_fits = n >= 8 && !(n & (n - 1)) && heads->size % n == 0;
    if ((n || heads->signs) && !rotation_fits)
        return false;
    return !angles->data ||
           (op->indices && op->in.type->id == ASSAY_F32 && angles->type->id == ASSAY_F32 &&
            angles->cols % 2 == 0 && angles->cols <= heads->size - heads->nope_dims);
}

static size_t index_limit(const struct assay_op *op)
{
    return op->heads.angles.data ? op->heads.angles.rows : 0;
}

static void prepare_bounds(struct assay_bounds *bounds)
{
    const struct assay_op *op = &bounds->reference->op;
    bounds->segment = op->heads.size;
}

static void list_cache_types(struct assay_listing *list)
{
    const size_t types = ASSAY_COUNT(cache_types), forms = 3;
    for (size_t n = 0; n < types * forms * ASSAY_COUNT(head_dims); n++) {
        const size_t size = head_dims[n / types / forms][0], form = n / types % forms,
                     widest = size & (~size + 1);
        const size_t hadamards[] = {widest, 0, assay_min(widest, 64)};
        const struct assay_type *type = &assay_types[cache_types[n % types]];
        struct assay_op op = {.kind = ASSAY_OP_HEADS,
                              .out = matrix(type->id, form ? 40 : 5, 3 * size),
                              .in = matrix(ASSAY_F32, 5, 3 * size),
                              .weight = matrix_if((n + form) % 2, 1, size),
                              .indices = (int32_t *)present,
                              .slots = form ? (int32_t *)present : NULL,
                              .epsilon = 1e-5f,
                              .heads = {.size = size,
                                        .angles = matrix_if(form < 2, 9, form ? size / 2 : size),
                                        .adjacent = n % 3 == 0,
                                        .hadamard = hadamards[form]}};
        if (size % type->block_weights == 0)
            assay_add_case(list, (struct assay_case){.op = op}, "%s,d=%zu,form=%zu", type->name,
                           size, form);
    }
}

/* Without a norm, as the engine has them. */
static void list_coarse_heads(struct assay_listing *list)
{
    for (size_t n = 0; n < ASSAY_COUNT(coarse_types) * ASSAY_COUNT(head_dims); n++) {
        const struct assay_type *type = &assay_types[coarse_types[n % ASSAY_COUNT(coarse_types)]];
        size_t size = head_dims[n / ASSAY_COUNT(coarse_types)][0];
        struct assay_op op = {.kind = ASSAY_OP_HEADS,
                              .out = matrix(type->id, 40, 3 * size),
                              .in = matrix(ASSAY_F32, 5, 3 * size),
                              .indices = (int32_t *)present,
                              .slots = (int32_t *)present,
                              .heads = {.size = size,
                                        .angles = matrix_if(n % 2, 9, size),
                                        .adjacent = n % 3 == 0,
                                        .hadamard = size & (~size + 1),
                                        .signs = type->id >= ASSAY_TYPE_LIMIT}};
        if (size % type->block_weights == 0)
            assay_add_case(list, (struct assay_case){.op = op}, "%s,d=%zu", type->name, size);
    }
}

/* A norm without a gain, and RoPE on some values in the middle or at the end. */
static void list_partial_heads(struct assay_listing *list)
{
    for (size_t n = 0; n < 2 * ASSAY_COUNT(head_dims); n++) {
        const size_t size = head_dims[n / 2][0], rope_dims = n % 3 ? 48 : 24;
        const struct assay_op op = {.kind = ASSAY_OP_HEADS,
                                    .out = matrix(n % 4 ? ASSAY_F16 : ASSAY_F32, 5, 3 * size),
                                    .in = matrix(ASSAY_F32, 5, 3 * size),
                                    .indices = (int32_t *)present,
                                    .epsilon = 1e-6f,
                                    .heads = {.size = size,
                                              .angles = matrix(ASSAY_F32, 9, rope_dims),
                                              .adjacent = n % 2,
                                              .normed = n % 3 < 2,
                                              .nope_dims = n % 2 ? size - rope_dims : 8}};
        assay_add_case(list, (struct assay_case){.op = op}, "partial,d=%zu,form=%zu", size, n % 2);
    }
}

/* Many rows into F16, as in an evaluation: with and without RoPE, a norm, a gain and slots. */
static void list_evaluated_heads(struct assay_listing *list)
{
    const size_t forms = 6;
    for (size_t n = 0; n < 3 * forms; n++) {
        const size_t size = (size_t)64 << n / forms, form = n % forms, cols = (form + 1) * size;
        const struct assay_op op = {.kind = ASSAY_OP_HEADS,
                                    .out = matrix(ASSAY_F16, form % 2 ? 40 : 11, cols),
                                    .in = matrix(ASSAY_F32, 11, cols),
                                    .weight = matrix_if(form < 2, 1, size),
                                    .indices = (int32_t *)present,
                                    .slots = form % 2 ? (int32_t *)present : NULL,
                                    .epsilon = 1e-6f,
                                    .heads = {.size = size,
                                              .angles = matrix_if(form % 3 < 2, 9, size),
                                              .adjacent = form % 3 == 1,
                                              .normed = form < 3}};
        assay_add_case(list, (struct assay_case){.op = op}, "evaluated,d=%zu,form=%zu", size, form);
    }
}

static void list_cases(struct assay_listing *list)
{
    list_cache_types(list);
    list_coarse_heads(list);
    list_partial_heads(list);
    list_evaluated_heads(list);
    const struct assay_op far = {.kind = ASSAY_OP_HEADS,
                                 .out = matrix(ASSAY_F16, FAR_ROW + 40, 1024),
                                 .in = matrix(ASSAY_F32, 5, 1024),
                                 .slots = (int32_t *)present,
                                 .heads.size = 128};
    assay_add_case(list, (struct assay_case){.op = far, .first_row = FAR_ROW}, "far");
}

/* Only a quantized cache is rotated, and only a persistent one has slots. */
static void adjust_backward_case(struct assay_op *op)
{
    op->heads.hadamard = 0;
    op->heads.signs = false;
    op->slots = NULL;
    op->out = op->in;
}

/* clang-format off */
const struct assay_op_info assay_heads_info = {
    .name = "heads",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN, ASSAY_SLOT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(WEIGHT, weight, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(ANGLES, heads.angles, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(INDICES, indices, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(SLOTS, slots, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .rows = assay_input_rows,
    .validate = validate,
    .index_limit = index_limit,
    .prepare_bounds = prepare_bounds,
    .bound = assay_elementwise_bound,
    .list_cases = list_cases,
    .adjust_backward_case = adjust_backward_case,
};
/* clang-format on */
