/* ATTENTION: causal attention over a KV cache. */
#include <math.h>

#include "kernels/audit/bounds.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/preconditions.h"

/* The weights of attention rounded to fp16, and the least step that they then have: */
static const double fp16_slack = 6e-4, fp16_least = 0x1p-25;
/* A score's own error, against the lengths of its query and key: */
static const double score_slack = 2e-6;

static bool is_recent(const struct assay_view *view, const struct assay_view *cache, size_t tail)
{
    if (!view->data)
        return !tail;
    return is_count(tail) && view->type->id == ASSAY_F16 && !view->stored &&
           view->rows == cache->rows && view->cols == cache->cols;
}

static bool validate(const struct assay_op *op, struct assay_range window)
{
    (void)window;
    const struct assay_attention *attention = &op->attention;
    const struct assay_view *k = &attention->k, *v = &attention->v;
    if (!is_cache(k, op->head_dim) || op->in.cols % k->cols)
        return false;
    const size_t n_heads = op->in.cols / op->head_dim, n_kv_heads = k->cols / op->head_dim,
                 value_dim = assay_value_size(op);
    if (!is_matmul_input(&op->in) || op->out.type != op->in.type || op->out.stored ||
        op->out.rows != op->in.rows || op->out.cols != n_heads * value_dim)
        return false;
    if (!is_cache(v, value_dim) || value_dim > assay_min(op->head_dim, ASSAY_MAX_HEAD) ||
        v->cols != n_kv_heads * value_dim || v->rows != k->rows)
        return false;
    if (assay_has_selection(op) && (!is_f32(&op->selection, op->in.rows, op->selection.cols) ||
                                    attention->window || attention->sinks.data || op->cap != 0))
        return false;
    return is_recent(&attention->k_recent, k, attention->tail) &&
           is_recent(&attention->v_recent, v, attention->tail) &&
           is_f32(&attention->sinks, 1, n_heads) && is_count(op->sequences.span_count) &&
           op->sequences.most_rows <= op->in.rows && op->sequences.most_keys <= k->rows;
}

static struct assay_view absolute_values(struct assay_reference *reference, struct assay_view view)
{
    view = assay_reference_widen(reference, view, false);
    for (size_t r = 0; r < view.rows && !reference->failed; r++)
        for (float *x = assay_view_row(&view, r), *end = x + view.cols; x < end; x++)
            *x = fabsf(*x);
    return view;
}

/* The magnitude is the result if every value were positive. */
static void run_reference(struct assay_reference *reference, struct assay_backend *cpu)
{
    const bool f16_queries = reference->snapshot->op.in.type->id == ASSAY_F16;
    struct assay_attention *attention = &reference->op.attention;
    attention->k = assay_reference_widen(reference, attention->k, f16_queries);
    attention->v = assay_reference_widen(reference, attention->v, f16_queries);

    struct assay_op positive = reference->op;
    positive.out = reference->magnitude =
        assay_reference_matrix(reference, positive.out.rows, positive.out.cols);
    positive.attention.v = absolute_values(reference, attention->v);
    if (attention->tail)
        positive.attention.v_recent = absolute_values(reference, attention->v_recent);
    if (reference->failed)
        return;
    assay_queue(cpu, &reference->op);
    assay_queue(cpu, &positive);
}

static void prepare_bounds(struct assay_bounds *bounds)
{
    const struct assay_op *op = &bounds->reference->op;
    bounds->segment = assay_value_size(op);
    bounds->longest_key = assay_longest_head(&op->attention.k, op->head_dim);
    bounds->longest_value = assay_longest_head(&op->attention.v, bounds->segment);
}

static double bound(const struct assay_bounds *bounds, size_t row, size_t col)
{
    const struct assay_op *op = &bounds->reference->op;
    size_t size = op->head_dim;
    double query = assay_length(
        (const float *)assay_view_row(&op->in, row) + col / bounds->segment * size, size);
    double terms = assay_length(
        (const float *)assay_view_row(&bounds->reference->magnitude, row) + col, bounds->segment);
    double total =
        (ASSAY_FP32_SLACK + score_slack * fabsf(op->scale) * query * bounds->longest_key) * terms;
    if (bounds->snapshot->op.in.type->id == ASSAY_F16)
        total += fp16_slack * terms +
                 fp16_least * (double)op->sequences.most_keys * bounds->longest_value;
    return total;
}

/* Several tiles of queries and of keys, and more work than a card has multiprocessors. */
static const struct span_layout long_prefill = {
    "long-prefill", {{0, 259, 0, 0}, {259, 128, 70, 262}, {387, 5, 380, 470}}};

struct variant {
    size_t first_row, tail, window, top_k;
    bool sinks;
    float cap;
};

static void add_attention(struct assay_listing *list, const struct span_layout *layout,
                          const size_t *size, size_t n_kv_heads, size_t ratio,
                          enum assay_type_id keys, enum assay_type_id values,
                          struct variant variant)
{
    struct assay_case test = {
        .op = {.kind = ASSAY_OP_ATTENTION,
               .head_dim = size[0],
               .scale = 2 / sqrtf((float)size[0]),
               .cap = variant.cap,
               .attention = {.sinks = matrix_if(variant.sinks, 1, n_kv_heads * ratio),
                             .tail = variant.tail,
                             .window = variant.window}},
        .first_row = variant.first_row};
    struct assay_op *op = &test.op;
    size_t rows, cached = assay_place_spans(&test, &rows, layout);
    op->out = matmul_input(list, rows, n_kv_heads * ratio * size[1], false);
    op->in = matmul_input(list, rows, n_kv_heads * ratio * size[0], false);
    op->attention.k = matrix(keys, cached, n_kv_heads * size[0]);
    op->attention.v = matrix(values, cached, n_kv_heads * size[1]);
    if (variant.tail) {
        op->attention.k_recent = matrix(ASSAY_F16, cached, op->attention.k.cols);
        op->attention.v_recent = matrix(ASSAY_F16, cached, op->attention.v.cols);
    }
    op->selection = matrix_if(variant.top_k, rows, variant.top_k);
    char window[32] = "";
    if (variant.top_k)
        snprintf(window, sizeof window, ",top=%zu", variant.top_k);
    if (variant.window)
        snprintf(window, sizeof window, ",window=%zu", variant.window);
    if (size[0] % op->attention.k.type->block_weights == 0 &&
        size[1] % op->attention.v.type->block_weights == 0)
        assay_add_case(list, test, "%s,%s/%s,d=%zu/%zu,ratio=%zu%s%s%s%s%s", layout->name,
                       op->attention.k.type->name, op->attention.v.type->name, size[0], size[1],
                       ratio, variant.first_row ? ",far" : "", variant.tail ? ",tail" : "", window,
                       variant.sinks ? ",sinks" : "", variant.cap != 0 ? ",capped" : "");
}

static void list_full_attention(struct assay_listing *list)
{
    static const size_t ratios[] = {1, 2, 3, 4, 5, 6, 7, 8, 16};
    const struct variant plain = {0}, far = {.first_row = FAR_ROW};
    for (size_t s = 0; s < ASSAY_COUNT(head_dims); s++)
        for (const struct span_layout *layout = cache_layouts;
             layout < cache_layouts + ASSAY_COUNT(cache_layouts); layout++) {
            for (size_t t = 0; t < ASSAY_COUNT(cache_types); t++)
                add_attention(list, layout, head_dims[s], 1, 2, cache_types[t], cache_types[t],
                              plain);
            add_attention(list, layout, head_dims[s], 1, 2, ASSAY_F16, ASSAY_Q8_0, plain);
            for (size_t r = 0; r < ASSAY_COUNT(ratios) && layout != cache_layouts; r++)
                add_attention(list, layout, head_dims[s], 2, ratios[r], ASSAY_F16, ASSAY_F16,
                              plain);
            size_t n = s + 2 * (size_t)(layout - cache_layouts), kinds = ASSAY_COUNT(coarse_types);
            add_attention(list, layout, head_dims[s], 2, 1, coarse_types[n % kinds],
                          coarse_types[(n + 3) % kinds], plain);
            add_attention(list, layout, head_dims[s], 1, 2, ASSAY_Q4_0, ASSAY_Q8_0,
                          (struct variant){.tail = (size_t[]){1, 7, 64, 70, 300}[n % 5]});
        }
    for (const struct span_layout *layout = cache_layouts + 1;
         layout < cache_layouts + ASSAY_COUNT(cache_layouts); layout++)
        add_attention(list, layout, (size_t[]){128, 128}, 8, 1, ASSAY_F16, ASSAY_F16, far);
    const size_t common[] = {128, 128};
    add_attention(list, &long_prefill, common, 8, 4, ASSAY_F16, ASSAY_F16, far);
    add_attention(list, &long_prefill, common, 1, 3, ASSAY_F16, ASSAY_F16, plain);
    add_attention(list, &long_prefill, common, 9, 1, ASSAY_Q8_0, ASSAY_Q8_0, plain);
    add_attention(list, &long_prefill, common, 1, 2, ASSAY_F16, ASSAY_TURBO4, plain);
    add_attention(list, &long_prefill, common, 2, 1, ASSAY_Q5_1, ASSAY_BF16, plain);
}

/* Windows end on either side of the edges of tiles and of splits. */
static void list_windows(struct assay_listing *list)
{
    static const size_t windows[] = {1, 15, 16, 33, 64, 65, 256, 275, 276},
                        sizes[][2] = {{64, 64}, {128, 128}, {256, 256}, {512, 512}, {576, 512}};
    size_t n = 0;
    for (size_t s = 0; s < ASSAY_COUNT(sizes); s++)
        for (const struct span_layout *layout = cache_layouts;
             layout < cache_layouts + ASSAY_COUNT(cache_layouts); layout++)
            for (size_t form = 0; form < 5; form++, n++) {
                const enum assay_type_id type = form < 3 ? ASSAY_F16 : ASSAY_Q8_0;
                add_attention(
                    list, layout, sizes[s], 1 + form % 2, 3, type, type,
                    (struct variant){.tail = form == 4 ? 20 : 0,
                                     .window = form ? windows[n % ASSAY_COUNT(windows)] : 0,
                                     .sinks = n % 2 == 0});
            }
    for (size_t w = 3; w < ASSAY_COUNT(windows); w++)
        add_attention(list, &long_prefill, sizes[w % 3], 1, 2, ASSAY_F16, ASSAY_F16,
                      (struct variant){.window = windows[w], .sinks = w % 2});
}

/* A cap of 2 bends most of a case's scores, and Gemma 2's 50 hardly any. */
static void list_capped(struct assay_listing *list)
{
    static const size_t sizes[][2] = {{64, 64}, {128, 128}, {256, 256}, {512, 512}};
    size_t n = 0;
    for (size_t s = 0; s < ASSAY_COUNT(sizes); s++)
        for (const struct span_layout *layout = cache_layouts;
             layout < cache_layouts + ASSAY_COUNT(cache_layouts); layout++)
            for (size_t form = 0; form < 2; form++, n++) {
                const enum assay_type_id type = form ? ASSAY_Q8_0 : ASSAY_F16;
                add_attention(list, layout, sizes[s], 1, 2, type, type,
                              (struct variant){.tail = form && n % 3 == 0 ? 20 : 0,
                                               .window = n % 3 == 1 ? 33 : 0,
                                               .cap = n % 5 == 4 ? 50 : 2});
            }
    add_attention(list, &long_prefill, sizes[1], 1, 2, ASSAY_F16, ASSAY_F16,
                  (struct variant){.cap = 2});
}

static void list_selections(struct assay_listing *list)
{
    static const struct {
        size_t sizes[2], n_kv_heads, ratio;
        enum assay_type_id type;
        struct variant variant;
    } forms[] = {
        {{576, 512}, 1, 4, ASSAY_F16, {.top_k = 40}},
        {{576, 512}, 1, 3, ASSAY_Q8_0, {.top_k = 17, .tail = 20}},
        {{128, 128}, 2, 3, ASSAY_Q4_0, {.top_k = 300}},
        {{256, 256}, 2, 17, ASSAY_F16, {.top_k = 70}},
        {{256, 256}, 2, 8, ASSAY_F16, {.top_k = 9}},
        {{256, 256}, 1, 20, ASSAY_F16, {.top_k = 41}},
        {{256, 256}, 1, 8, ASSAY_Q8_0, {.top_k = 9, .tail = 40}},
        {{288, 256}, 1, 2, ASSAY_F16, {.top_k = 33}},
        {{80, 80}, 3, 1, ASSAY_F32, {.top_k = 1}},
    };
    for (size_t n = 0; n < ASSAY_COUNT(forms); n++)
        for (size_t i = 0; i < ASSAY_COUNT(cache_layouts); i++)
            add_attention(list, &cache_layouts[i], forms[n].sizes, forms[n].n_kv_heads,
                          forms[n].ratio, forms[n].type, forms[n].type, forms[n].variant);
}

static void list_cases(struct assay_listing *list)
{
    list_full_attention(list);
    list_windows(list);
    list_capped(list);
    list_selections(list);
}

/* A selection rises in random steps from the first key, often past the query's own. Every other row
 * ends in -1. */
static void adjust_case(float *values, size_t row, const struct assay_op *op,
                        enum assay_operand_id id)
{
    if (id != ASSAY_OPERAND_ANGLES)
        return;
    values[0] = 0;
    for (size_t i = 1; i < op->selection.cols; i++)
        values[i] = values[i - 1] + 1 + floorf(3 * fabsf(values[i]));
    if (row % 2 && op->selection.cols > 1)
        values[op->selection.cols - 1] = -1;
}

/* clang-format off */
const struct assay_op_info assay_attention_info = {
    .name = "attention",
    .operands = {
        ASSAY_OPERAND(OUT, out, ASSAY_WRITTEN, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN, in, ASSAY_READ, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(IN_2, attention.k, ASSAY_READ, ASSAY_CACHED_ROWS),
        ASSAY_OPERAND(IN_3, attention.v, ASSAY_READ, ASSAY_CACHED_ROWS),
        ASSAY_OPERAND(WEIGHT, attention.k_recent, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_CACHED_ROWS),
        ASSAY_OPERAND(BIAS, attention.v_recent, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_CACHED_ROWS),
        ASSAY_OPERAND(ANGLES, selection, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_RESULT_ROWS),
        ASSAY_OPERAND(SINKS, attention.sinks, ASSAY_READ | ASSAY_OPTIONAL, ASSAY_ALL_ROWS),
        ASSAY_OPERAND(SPANS, sequences.spans, ASSAY_READ, ASSAY_ALL_ROWS),
        ASSAY_PLACES_OPERAND,
    },
    .takes_bf16 = true,
    .validate = validate,
    .run_reference = run_reference,
    .prepare_bounds = prepare_bounds,
    .bound = bound,
    .list_cases = list_cases,
    .adjust_case = adjust_case,
};
/* clang-format on */
