/* The reference adds to gradients of zeros, and so gives the expected changes. The device adds to
 * random ones of their size, and writes over them if it takes blanks. Each gradient lies in a
 * second piece of memory, where its operand lies in the first. */
#include "eval/selftest/gradients.h"

#include <math.h>

#include "base/random.h"
#include "eval/selftest/placement.h"
#include "kernels/ops/info.h"

/* The most that a value may be off, as a share of the largest change in its matrix. That counts as
 * at least LEAST_PEAK, since a change that cancels to 0 is made of terms of about 1. */
#define FP32_BOUND 1e-4
#define BF16_BOUND 4e-2
#define LEAST_PEAK 1e-2f

/* Copies of both pieces of memory. */
struct images {
    struct assay_buffer values, gradients;
    bool changed_values; /* the backward kernel did */
};

struct trial {
    const struct assay_snapshot *snapshot;
    struct assay_placement placement;
    struct assay_buffer start; /* of the gradients */
    struct images expected, runs[2], from_blanks;
};

static bool has_gradient(const struct assay_op *op, enum assay_operand_id id)
{
    return assay_op_operand(op, id).data &&
           (assay_is_view(id) || id == ASSAY_OPERAND_EXPERT_WEIGHTS);
}

/* An operand, or its gradient, in a copy of the memory. */
static struct assay_view matrix_in(const struct assay_buffer *image, const struct trial *trial,
                                   enum assay_operand_id id)
{
    const struct assay_operand operand = assay_op_operand(&trial->snapshot->op, id);
    return (struct assay_view){.data = image->data + trial->placement.offsets[id],
                               .rows = operand.rows,
                               .cols = operand.row_bytes / sizeof(float),
                               .stride = operand.stride};
}

static float peak_of(struct assay_view matrix)
{
    float peak = LEAST_PEAK;
    for (size_t r = 0; r < matrix.rows; r++)
        for (size_t i = 0; i < matrix.cols; i++)
            peak = fmaxf(peak, fabsf(assay_floats_at(&matrix, r)[i]));
    return peak;
}

/* The gradients of what the operation wrote are the same at each call. The others are zeros until
 * the changes are known. */
static void choose_start(struct trial *trial, uint64_t seed)
{
    const struct assay_op *op = &trial->snapshot->op;
    memset(trial->start.data, ASSAY_POISON, trial->start.size);
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
        if (!has_gradient(op, id))
            continue;
        const struct assay_view matrix = matrix_in(&trial->start, trial, id);
        float size = 1;
        if (!assay_op_operand(op, id).written)
            size = trial->expected.gradients.size
                       ? peak_of(matrix_in(&trial->expected.gradients, trial, id))
                       : 0;
        for (size_t r = 0; r < matrix.rows; r++)
            for (size_t i = 0; i < matrix.cols; i++)
                assay_floats_at(&matrix, r)[i] = size * assay_random_bell(&seed);
    }
}

static int download(struct assay_buffer *image, struct assay_backend *backend, const char *memory,
                    size_t bytes, struct assay_error *err)
{
    if (assay_buffer_resize(image, bytes, err) != 0)
        return -1;
    return backend->download(backend, image->data, memory, bytes, err);
}

static int run_on(struct images *images, struct assay_backend *backend, struct assay_area *area,
                  struct trial *trial, bool blank, struct assay_error *err)
{
    const size_t bytes = trial->placement.bytes;
    if (assay_area_reserve(area, backend, 2 * bytes, err) != 0)
        return -1;
    char *values = area->data, *gradients = values + bytes;
    assay_put_inputs(&trial->placement, backend, values, trial->snapshot);
    backend->upload(backend, gradients, trial->start.data, bytes);
    const struct assay_op *op = &trial->placement.op;
    struct assay_op d = *op;
    d.scale = 0.5f;
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
        if (!has_gradient(op, id))
            continue;
        assay_op_point(&d, id, gradients + trial->placement.offsets[id]);
        if (blank && id != ASSAY_OPERAND_OUT && id != ASSAY_OPERAND_BIAS)
            assay_op_view(&d, id)->blank = true;
    }

    assay_op_run(backend, op);
    if (download(&images->values, backend, values, bytes, err) != 0)
        return -1;
    assay_poison_workspace(backend);
    assay_queue_backward(backend, op, &d);
    if (download(&images->gradients, backend, values, bytes, err) != 0)
        return -1;
    images->changed_values = memcmp(images->values.data, images->gradients.data, bytes) != 0;
    return download(&images->gradients, backend, gradients, bytes, err);
}

/* `found` must be `start` plus `change`; or `change` alone, if `start` is absent. */
static void compare(struct assay_audit *audit, struct assay_view found, struct assay_view start,
                    struct assay_view change, double share)
{
    const double peak = peak_of(change);
    for (size_t r = 0; r < found.rows; r++)
        for (size_t i = 0; i < found.cols; i++) {
            const double base = start.data ? assay_floats_at(&start, r)[i] : 0,
                         error = fabs(assay_floats_at(&found, r)[i] - base -
                                      assay_floats_at(&change, r)[i]) /
                                 peak,
                         excess = isfinite(error) ? error / share : INFINITY;
            if (excess > audit->excess)
                *audit = (struct assay_audit){.excess = excess, .error = error, .row = r, .col = i};
        }
}

/* Forward kernels have cases of their own, but none with `bf16`. */
static void judge(struct assay_case_result *result, struct trial *trial)
{
    const struct assay_op *op = &trial->snapshot->op;
    const struct images *run = &trial->runs[0], *expected = &trial->expected;
    const double share = op->bf16 ? BF16_BOUND : FP32_BOUND;
    struct assay_audit audit = {0};
    if (op->bf16)
        compare(&audit, matrix_in(&run->values, trial, ASSAY_OPERAND_OUT), (struct assay_view){0},
                matrix_in(&expected->values, trial, ASSAY_OPERAND_OUT), share);
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
        if (!has_gradient(op, id) || assay_op_operand(op, id).written)
            continue;
        const struct assay_view found = matrix_in(&run->gradients, trial, id),
                                start = matrix_in(&trial->start, trial, id);
        const struct assay_view change = matrix_in(&expected->gradients, trial, id);
        compare(&audit, found, start, change, share);
        if (trial->from_blanks.gradients.size && id != ASSAY_OPERAND_BIAS)
            compare(&audit, matrix_in(&trial->from_blanks.gradients, trial, id),
                    (struct assay_view){0}, change, share);
        for (size_t r = 0; r < found.rows; r++) /* so that only stray writes will differ */
            memcpy(assay_view_row(&start, r), assay_view_row(&found, r),
                   found.cols * sizeof(float));
    }
    const size_t bytes = trial->placement.bytes;
    assay_conclude_case(
        result, &audit, memcmp(run->gradients.data, trial->runs[1].gradients.data, bytes) == 0,
        run->changed_values || memcmp(run->gradients.data, trial->start.data, bytes) != 0);
}

int assay_test_backward(struct assay_case_result *result, struct assay_arena *arena,
                        const struct assay_snapshot *snapshot, uint64_t seed,
                        struct assay_error *err)
{
    struct trial trial = {.snapshot = snapshot};
    struct assay_area on_host = {0};
    int status = -1;
    *result = (struct assay_case_result){0};
    snprintf(result->kernel, sizeof result->kernel, "%s_backward",
             assay_ops[snapshot->op.kind]->name);
    assay_place_operands(&trial.placement, snapshot, 0);
    if (assay_buffer_resize(&trial.start, trial.placement.bytes, err) != 0)
        goto done;
    choose_start(&trial, seed);
    if (run_on(&trial.expected, arena->reference, &on_host, &trial, false, err) != 0)
        goto done;
    choose_start(&trial, seed);
    for (size_t i = 0; i < ASSAY_COUNT(trial.runs); i++)
        if (run_on(&trial.runs[i], arena->backend, &arena->memory, &trial, false, err) != 0)
            goto done;
    const struct assay_backward_entry *entry = &arena->backend->backward[snapshot->op.kind];
    if (entry->takes_blanks && entry->takes_blanks(&snapshot->op) &&
        run_on(&trial.from_blanks, arena->backend, &arena->memory, &trial, true, err) != 0)
        goto done;
    judge(result, &trial);
    status = 0;
done:
    assay_area_release(&on_host, arena->reference);
    assay_buffer_free(&trial.start);
    struct images *all[] = {&trial.expected, &trial.runs[0], &trial.runs[1], &trial.from_blanks};
    for (size_t i = 0; i < ASSAY_COUNT(all); i++) {
        assay_buffer_free(&all[i]->values);
        assay_buffer_free(&all[i]->gradients);
    }
    return status;
}
