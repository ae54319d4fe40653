/* The simulated GPU's attention: a running softmax over tiles of keys, with most of the faults. */
#include <unistd.h>

#include "base/random.h"
#include "gguf/portable.h"
#include "tests/sim/sim.h"

struct query {
    const struct assay_op *op;
    size_t row, head, key_head;
    size_t cache_row, keys;
    enum assay_fault_kind fault;
    float amount;
    uint64_t seed;
};

static void fetch(float *x, const struct query *query, const struct assay_view *view, size_t row,
                  size_t head, size_t size)
{
    bool narrow = query->op->in.type->id == ASSAY_F16 && view->type->id != ASSAY_F16;
    view->type->decode(
        x, (const char *)assay_view_row(view, row) + assay_row_bytes(view->type, head * size),
        size);
    for (size_t i = 0; narrow && i < size; i++)
        x[i] = assay_from_f16(assay_to_f16(x[i]));
    for (size_t i = 0; query->fault == ASSAY_FAULT_PRECISION && view != &query->op->attention.v &&
                       view != &query->op->attention.v_recent && i < size;
         i++)
        x[i] = assay_float_of((assay_bits_of(x[i]) + 0x80000u) & 0xfff00000u);
}

static float score(const struct query *query, const float *q, size_t key)
{
    const struct assay_op *op = query->op;
    float k[ASSAY_MAX_KEY], sum = 0;
    /* The tile is being overwritten by the next, as far as that has come. */
    if (query->fault == ASSAY_FAULT_BARRIER && key + SIM_TILE_KEYS < query->keys &&
        assay_random_stream(query->seed, key) % 2)
        key += SIM_TILE_KEYS;
    fetch(k, query,
          key + op->attention.tail < query->keys ? &op->attention.k : &op->attention.k_recent,
          query->cache_row + key, query->key_head, op->head_dim);
    for (size_t i = op->head_dim; i-- > 0;)
        sum += q[i] * k[i];
    return op->cap != 0 ? op->cap * tanhf(op->scale * sum / op->cap) : op->scale * sum;
}

static void attend(struct query query)
{
    const struct assay_op *op = query.op;
    size_t size = assay_value_size(op);
    float q[ASSAY_MAX_KEY], v[ASSAY_MAX_HEAD], out[ASSAY_MAX_HEAD] = {0}, top = -INFINITY,
                                               total = 0;
    fetch(q, &query, &op->in, query.row, query.head, op->head_dim);
    const size_t window = op->attention.window
                              ? op->attention.window + (query.fault == ASSAY_FAULT_WINDOW)
                              : query.keys;
    for (size_t first = query.keys - assay_min(window, query.keys); first < query.keys;
         first += SIM_TILE_KEYS) {
        size_t count = assay_min(SIM_TILE_KEYS, query.keys - first);
        float scores[SIM_TILE_KEYS], most = top;
        for (size_t j = 0; j < count; j++)
            most = fmaxf(most, scores[j] = score(&query, q, first + j));
        float shrink = query.fault == ASSAY_FAULT_SWITCH_POINT && first >= SIM_SPLIT_KEYS
                           ? 1
                           : expf(top - most);
        top = most;
        total *= shrink;
        for (size_t i = 0; i < size; i++)
            out[i] *= shrink;
        for (size_t j = 0; j < count; j++) {
            float weight = expf(scores[j] - top);
            total += weight;
            weight = op->in.type->id == ASSAY_F16 ? assay_from_f16(assay_to_f16(weight)) : weight;
            fetch(v, &query,
                  first + j + op->attention.tail < query.keys ? &op->attention.v
                                                              : &op->attention.v_recent,
                  query.cache_row + first + j, query.key_head, size);
            for (size_t i = 0; i < size; i++)
                out[i] += weight * v[i];
        }
    }
    if (op->attention.sinks.data)
        total += expf(((const float *)op->attention.sinks.data)[query.head] - top);
    /* Noise of a negative amount differs from one launch to the next. */
    uint64_t seed = query.row * 1000 + query.head + (query.amount < 0 ? query.seed : 0);
    for (size_t i = 0; i < size; i++) {
        float noise = assay_random_stream(seed, i) & 1 ? query.amount : -query.amount;
        out[i] = out[i] / total * (query.fault == ASSAY_FAULT_NOISE ? 1 + noise : 1);
    }
    op->out.type->round((char *)assay_view_row(&op->out, query.row) +
                            assay_row_bytes(op->out.type, query.head * size),
                        out, size);
}

static void attend_span(const struct assay_op *op, const struct assay_span *span,
                        enum assay_fault_kind fault, float amount)
{
    static uint64_t launches;
    size_t heads = op->in.cols / op->head_dim, ratio = op->in.cols / op->attention.k.cols,
           seed = ++launches;
    size_t cache_row = (size_t)span->cache_row, end = (size_t)span->position + (size_t)span->rows;
    while (fault == ASSAY_FAULT_HEAD_MAP && ratio & (ratio - 1))
        ratio++;
    if (fault == ASSAY_FAULT_INDEX_WRAP)
        cache_row = cache_row * op->attention.k.cols % (1 << 14) / op->attention.k.cols;
#pragma omp parallel for schedule(dynamic, 8) if (span->rows > 1)
    for (size_t item = 0; item < (size_t)span->rows * heads; item++) {
        size_t r = item / heads, head = item % heads;
        /* As on a GPU, there are only as many tiles as the launch was told of. */
        size_t keys =
            assay_min(assay_min((size_t)span->position + r + 1 + (fault == ASSAY_FAULT_MASK), end),
                      op->sequences.most_keys);
        attend((struct query){op, (size_t)span->first_row + r, head, head / ratio, cache_row, keys,
                              fault, amount, seed});
    }
}

static void attend_all(struct assay_backend *backend, const struct assay_op *op,
                       struct assay_fault fault)
{
    for (size_t i = 0; i < op->sequences.span_count && !backend->failed; i++) {
        const struct assay_span *span = &op->sequences.spans[i];
        enum assay_fault_kind kind = sim_fault_at(&fault, (size_t)span->first_row);
        if (kind == ASSAY_FAULT_HANG)
            sleep(ASSAY_HANG_SECONDS);
        if (kind == ASSAY_FAULT_CRASH)
            backend->failed = backend->crashed =
                assay_fail_machine(&backend->failure, "a kernel crashed on sim: a trap") != 0;
        attend_span(op, span, kind, fault.amount);
    }
}

static void unfused(struct assay_backend *backend, const struct assay_op *op)
{
    attend_all(backend, op, (struct assay_fault){0});
}

static void flash(struct assay_backend *backend, const struct assay_op *op)
{
    struct assay_fault fault = assay_flaky_fault_in(op);
    attend_all(backend, op,
               fault.kind == ASSAY_FAULT_SWITCH_POINT ? (struct assay_fault){0} : fault);
}

static void split_kv(struct assay_backend *backend, const struct assay_op *op)
{
    struct assay_fault fault = assay_fault_in(op);
    attend_all(backend, op,
               fault.kind == ASSAY_FAULT_SWITCH_POINT ? fault : (struct assay_fault){0});
}

static bool has_lone_queries(const struct assay_op *op)
{
    return op->sequences.most_rows == 1;
}

static bool has_half_queries(const struct assay_op *op)
{
    return op->in.type->id == ASSAY_F16;
}

void sim_add_attention(struct assay_backend *backend)
{
    static const struct assay_kernel_entry kernels[] = {
        {"split_kv", ASSAY_OP_ATTENTION, split_kv, has_lone_queries,
         .needs = ASSAY_FLASH | ASSAY_SPLIT_KV},
        {"flash", ASSAY_OP_ATTENTION, flash, has_half_queries, .needs = ASSAY_FLASH},
        {.name = "attention_unfused", .kind = ASSAY_OP_ATTENTION, .launch = unfused},
    };
    assay_add_kernels(backend, kernels, ASSAY_COUNT(kernels));
}
