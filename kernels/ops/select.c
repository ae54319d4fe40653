/* SELECT: the keys that an indexer leaves to each query. */
#include <math.h>

#include "kernels/audit/audit.h"
#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    const struct assay_view *k = &op->attention.k;
    const size_t rows = op->in.rows, block = assay_select_block(op);
    return is_cache(k, op->head_dim) && k->cols == op->head_dim &&
           is_head(op->head_dim, op->in.cols) && is_f32(&op->in, rows, op->in.cols) &&
           is_f32(&op->factor, rows, op->in.cols / op->head_dim) && block <= op->out.cols &&
           (op->out.cols + 1) % block == 0 && is_f32(&op->out, rows, op->out.cols) &&
           is_count(op->sequences.span_count) && op->sequences.most_rows <= rows &&
           op->sequences.most_keys <= k->rows;
}

struct score {
    double value;
    double bound; /* on a device's error in it */
};

/* Of the block that starts at `first_cache_row`. */
static struct score exact_score(const struct assay_op *op, size_t row, size_t first_cache_row)
{
    const size_t size = op->head_dim, cache_row = first_cache_row + assay_select_block(op) - 1;
    const float *query = assay_view_row(&op->in, row),
                *weights = op->factor.data ? assay_view_row(&op->factor, row) : NULL;
    float key[ASSAY_MAX_KEY];
    op->attention.k.type->decode(key, assay_view_row(&op->attention.k, cache_row), size);
    struct score score = {0};
    for (size_t head = 0; head < op->in.cols / size; head++, query += size) {
        const double weight = weights ? weights[head] : 1;
        double dot = 0;
        for (size_t i = 0; i < size; i++)
            dot += (double)query[i] * key[i];
        score.value += weight * fmax(dot, 0);
        score.bound += fabs(weight) * assay_length(query, size);
    }
    score.bound *= ASSAY_FP32_SLACK * assay_length(key, size);
    return score;
}

/* The first entry that is out of place among whole blocks in rising order, the unfinished block and
 * the -1s after them; or out.cols if there is none. */
static size_t first_misplaced(const float *entries, const struct assay_op *op, size_t keys)
{
    const size_t size = assay_select_block(op), finished = keys / size * size,
                 picked = assay_min(assay_select_top_k(op) * size, finished);
    for (size_t i = 0; i < op->out.cols; i++) {
        const float next = i ? entries[i - 1] + 1 : 0, entry = entries[i];
        bool fits;
        if (i >= picked)
            fits = entry == (finished + i - picked < keys ? (float)(finished + i - picked) : -1);
        else if (i % size)
            fits = entry == next;
        else
            fits = entry >= next && entry < (float)finished && fmodf(entry, (float)size) == 0;
        if (!fits)
            return i;
    }
    return op->out.cols;
}

/* Where scores nearly tie, either key may be taken. So of the keys that only one side has, the
 * device's worst is compared with the reference's best. Both rows are full, and differ. */
static void compare_choices(struct assay_audit *audit, const struct assay_reference *reference,
                            const float *found, size_t row, size_t cache_row)
{
    const struct assay_op *op = &reference->op;
    const float *expected = assay_view_row(&op->out, row);
    const size_t size = assay_select_block(op), end = assay_select_top_k(op) * size;
    struct score taken = {INFINITY, 0}, left_out = {-INFINITY, 0};
    size_t col = 0;
    for (size_t f = 0, e = 0; f < end || e < end;) {
        const float own = f < end ? found[f] : INFINITY, other = e < end ? expected[e] : INFINITY;
        if (own < other) {
            const struct score score = exact_score(op, row, cache_row + (size_t)own);
            col = score.value < taken.value ? f : col;
            taken = score.value < taken.value ? score : taken;
        } else if (other < own) {
            const struct score score = exact_score(op, row, cache_row + (size_t)other);
            left_out = score.value > left_out.value ? score : left_out;
        }
        f += own <= other ? size : 0;
        e += other <= own ? size : 0;
    }
    if (taken.value < left_out.value)
        assay_audit_number(audit, reference->snapshot->window.first + row, col, taken.value,
                           left_out.value, taken.bound + left_out.bound);
}

static void compare_row(struct assay_audit *audit, const struct assay_reference *reference,
                        const struct assay_span *span, size_t row)
{
    const struct assay_snapshot *snapshot = reference->snapshot;
    const float *found = assay_written_row(snapshot, row),
                *expected = assay_view_row(&reference->op.out, row);
    const size_t cols = snapshot->op.out.cols, place = snapshot->window.first + row,
                 keys = (size_t)span->position + row - (size_t)span->first_row + 1,
                 misplaced = first_misplaced(found, &reference->op, keys);
    if (isnan(expected[0]))
        assay_audit_number(audit, place, 0, found[0], expected[0], 0);
    else if (misplaced < cols)
        assay_audit_number(audit, place, misplaced, NAN, expected[misplaced], 0);
    else if (keys > cols)
        compare_choices(audit, reference, found, row, (size_t)span->cache_row);
}

static int compare(struct assay_audit *audit, const struct assay_reference *reference,
                   struct assay_error *err)
{
    (void)err;
    const struct assay_sequences *sequences = &reference->op.sequences;
    for (const struct assay_span *span = sequences->spans;
         span < sequences->spans + sequences->span_count; span++)
        for (size_t r = 0; r < (size_t)span->rows; r++)
            compare_row(audit, reference, span, (size_t)span->first_row + r);
    return 0;
}

static void list_blocks(struct assay_listing *list)
{
    static const struct {
        size_t heads, head_dim, block, top_k;
        enum assay_type_id type;
    } indexers[] = {
        {4, 256, 4, 8, ASSAY_F16}, {1, 64, 3, 5, ASSAY_Q8_0}, {5, 128, 8, 1, ASSAY_Q4_0}};
    for (size_t n = 0; n < ASSAY_COUNT(indexers); n++)
        for (const struct span_layout *layout = cache_layouts;
             layout < cache_layouts + ASSAY_COUNT(cache_layouts); layout++) {
            const size_t head_dim = indexers[n].head_dim, block = indexers[n].block;
            struct assay_case test = {
                .op = {.kind = ASSAY_OP_SELECT, .head_dim = head_dim, .heads.size = block}};
            size_t rows, cached = assay_place_spans(&test, &rows, layout);
            test.op.out = matrix(ASSAY_F32, rows, (indexers[n].top_k + 1) * block - 1);
            test.op.in = matrix(ASSAY_F32, rows, indexers[n].heads * head_dim);
            test.op.attention.k = matrix(indexers[n].type, cached, head_dim);
            assay_add_case(list, test, "%s,%s,block=%zu,top=%zu", layout->name,
                           test.op.attention.k.type->name, block, indexers[n].top_k);
        }
}

/* Several tiles of queries and of keys. */
static void list_long(struct assay_listing *list)
{
    static const struct span_layout layout = {
        "long-prefill", {{0, 140, 0, 0}, {140, 17, 700, 143}, {157, 130, 40, 870}}};
    struct assay_case test = {.op = {.kind = ASSAY_OP_SELECT, .head_dim = 80}};
    size_t rows, cached = assay_place_spans(&test, &rows, &layout);
    test.op.out = matrix(ASSAY_F32, rows, 90);
    test.op.in = matrix(ASSAY_F32, rows, 2 * test.op.head_dim);
    test.op.attention.k = matrix(ASSAY_F16, cached, test.op.head_dim);
    assay_add_case(list, test, "%s", layout.name);
}

/* With one head, half the scores tie at 0. */
static void list_cases(struct assay_listing *list)
{
    static const struct {
        size_t heads, head_dim, top_k;
        enum assay_type_id type;
    } indexers[] = {
        {32, 128, 64, ASSAY_F16}, {64, 128, 17, ASSAY_Q8_0}, {1, 64, 40, ASSAY_F32},
        {3, 72, 1, ASSAY_BF16},   {5, 64, 256, ASSAY_Q4_0},  {4, 128, 600, ASSAY_TURBO4},
    };
    for (size_t n = 0; n < ASSAY_COUNT(indexers); n++)
        for (const struct span_layout *layout = cache_layouts;
             layout < cache_layouts + ASSAY_COUNT(cache_layouts); layout++) {
            const size_t heads = indexers[n].heads, head_dim = indexers[n].head_dim;
            struct assay_case test = {.op = {.kind = ASSAY_OP_SELECT, .head_dim = head_dim}};
            size_t rows, cached = assay_place_spans(&test, &rows, layout);
            test.op.out = matrix(ASSAY_F32, rows, indexers[n].top_k);
            test.op.in = matrix(ASSAY_F32, rows, heads * head_dim);
            test.op.factor = matrix(ASSAY_F32, rows, heads);
            test.op.attention.k = matrix(indexers[n].type, cached, head_dim);
            assay_add_case(list, test, "%s,%s,heads=%zu,d=%zu,top=%zu", layout->name,
                           test.op.attention.k.type->name, heads, head_dim, indexers[n].top_k);
        }
    list_blocks(list);
    list_long(list);
}

/* clang-format off */
const struct assay_op_info assay_select_info = {
    .name = "select",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN_2, attention.k, ASSAY_READ, ASSAY_CACHED_ROWS),
        ASSAY_OPERAND(IN_3, factor, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(SPANS, sequences.spans, ASSAY_READ, ASSAY_ALL_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .is_choice = true,
    .validate = validate,
    .compare = compare,
    .list_cases = list_cases,
};
/* clang-format on */
