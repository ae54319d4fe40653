#include "quantize/gptq/routed_inputs.h"

enum {
    GATHERED_ROWS = 1024,
};

int assay_add_picks(struct assay_matrix sums, struct assay_pool_thread *thread,
                    struct assay_area *room, const struct assay_op *matmul, size_t start,
                    size_t end, struct assay_error *err)
{
    const struct assay_routing *routing = &matmul->routing;
    struct assay_matrix own = assay_matrix_in(room, thread, GATHERED_ROWS, matmul->in.cols, err);
    if (!own.data)
        return -1;
    for (size_t at = start; at < end; at += GATHERED_ROWS) {
        own.rows = assay_min(GATHERED_ROWS, end - at);
        assay_blend(thread,
                    (struct assay_blend){.out = own,
                                         .in = matmul->in,
                                         .scale = 1,
                                         .picks = routing->order + at,
                                         .weights = routing->weight,
                                         .picks_per_token = routing->picks / matmul->in.rows});
        if (assay_add_products(thread, sums, own, own, err) != 0)
            return -1;
    }
    return 0;
}

struct tile {
    struct assay_op matmul; /* its input, and its routing's order and weights, are in these two */
    struct assay_area input, routing;
    int32_t *starts; /* on the host */
};

static size_t tile_count(const struct assay_kept_inputs *kept)
{
    return kept->tiles.size / sizeof(struct tile);
}

static struct tile *tile_at(const struct assay_kept_inputs *kept, size_t index)
{
    return (struct tile *)kept->tiles.data + index;
}

int assay_keep_input(struct assay_kept_inputs *kept, struct assay_pool_thread *main_thread,
                     const struct assay_op *matmul, const int32_t *starts, struct assay_error *err)
{
    struct assay_backend *backend = main_thread->backend;
    const struct assay_routing *routing = &matmul->routing;
    const size_t bytes = routing->picks * sizeof(int32_t);
    assay_buffer_append(&kept->tiles, &(struct tile){0}, sizeof(struct tile));
    if (assay_buffer_check(&kept->tiles, err) != 0)
        return -1;
    struct tile *tile = tile_at(kept, tile_count(kept) - 1);
    const struct assay_matrix x =
        assay_matrix_in(&tile->input, main_thread, matmul->in.rows, matmul->in.cols, err);
    tile->starts = assay_alloc(routing->experts + 1, sizeof *starts, err);
    if (!x.data || !tile->starts ||
        assay_area_reserve(&tile->routing, backend, 2 * bytes, err) != 0)
        return -1;

    memcpy(tile->starts, starts, (routing->experts + 1) * sizeof *starts);
    tile->matmul.in = (struct assay_view){.data = x.data,
                                          .type = &assay_types[ASSAY_F32],
                                          .rows = x.rows,
                                          .cols = x.cols,
                                          .stride = x.stride * sizeof(float)};
    tile->matmul.routing =
        (struct assay_routing){.picks = routing->picks,
                               .order = tile->routing.data,
                               .weight = (float *)((char *)tile->routing.data + bytes)};
    assay_blend(main_thread, (struct assay_blend){.out = x, .in = matmul->in, .scale = 1});
    backend->copy(backend, tile->matmul.routing.order, routing->order, bytes);
    backend->copy(backend, tile->matmul.routing.weight, routing->weight, bytes);
    return 0;
}

struct assay_matrix assay_sum_kept_inputs(const struct assay_kept_inputs *kept,
                                          struct assay_pool_thread *thread, size_t expert,
                                          size_t cols, struct assay_error *err)
{
    const struct assay_matrix sums = assay_zeros_in(&thread->values, thread, cols, cols, err);
    for (size_t i = 0; sums.data && i < tile_count(kept); i++) {
        const struct tile *tile = tile_at(kept, i);
        if (assay_add_picks(sums, thread, &thread->spare, &tile->matmul,
                            (size_t)tile->starts[expert], (size_t)tile->starts[expert + 1],
                            err) != 0)
            return (struct assay_matrix){0};
    }
    return sums;
}

void assay_kept_inputs_free(struct assay_kept_inputs *kept, struct assay_backend *backend)
{
    for (size_t i = 0; i < tile_count(kept); i++) {
        assay_area_release(&tile_at(kept, i)->input, backend);
        assay_area_release(&tile_at(kept, i)->routing, backend);
        free(tile_at(kept, i)->starts);
    }
    assay_buffer_free(&kept->tiles);
}
