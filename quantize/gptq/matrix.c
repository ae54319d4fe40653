#include "quantize/gptq/matrix.h"

enum {
    FEWEST_ROUNDED_COLS = 256 /* with fewer, tensor cores would save nothing */
};

struct assay_matrix assay_matrix_in(struct assay_area *area, struct assay_pool_thread *thread,
                                    size_t rows, size_t cols, struct assay_error *err)
{
    const int status = assay_area_reserve(area, thread->backend, rows * cols * sizeof(float), err);
    return assay_matrix_at(status == 0 ? area->data : NULL, rows, cols);
}

struct assay_matrix assay_zeros_in(struct assay_area *area, struct assay_pool_thread *thread,
                                   size_t rows, size_t cols, struct assay_error *err)
{
    const struct assay_matrix m = assay_matrix_in(area, thread, rows, cols, err);
    if (m.data)
        thread->backend->fill(thread->backend, m.data, 0, rows * cols * sizeof(float));
    return m;
}

/* A download that had to wait for kernels would hold up the other pool threads' downloads. */
int assay_matrix_fetch(float *host, struct assay_pool_thread *thread, struct assay_matrix from,
                       struct assay_error *err)
{
    struct assay_backend *backend = thread->backend;
    if (backend->finish(backend, err) != 0)
        return -1;
    return backend->download(backend, host, from.data, from.rows * from.cols * sizeof *host, err);
}

struct assay_view assay_matrix_view(struct assay_matrix m)
{
    return (struct assay_view){.data = m.data,
                               .type = &assay_types[ASSAY_F32],
                               .rows = m.rows,
                               .cols = m.cols,
                               .stride = m.stride * sizeof(float)};
}

void assay_matrix_add(struct assay_pool_thread *thread, struct assay_matrix to, float kept,
                      float scale, struct assay_matrix from)
{
    assay_blend(thread,
                (struct assay_blend){
                    .out = to, .in = assay_matrix_view(from), .kept = kept, .scale = scale});
}

void assay_blend(struct assay_pool_thread *thread, struct assay_blend blend)
{
    if (blend.in.type->id == ASSAY_F32) /* its guards are never written */
        blend.in.row_scale = NULL;
    if (blend.out.rows && blend.out.cols)
        thread->algebra->blend(thread->backend, &blend);
}

void assay_gemm(struct assay_pool_thread *thread, struct assay_matrix c, float kept, float scale,
                struct assay_matrix a, struct assay_matrix b)
{
    assert(assay_depth_of(a) || kept == 1);
    if (c.rows && c.cols && assay_depth_of(a))
        thread->algebra->gemm(thread->backend, c, kept, scale, a, b);
}

void assay_add_square(struct assay_pool_thread *thread, struct assay_matrix c, float scale,
                      struct assay_matrix a)
{
    if (c.rows && assay_depth_of(a))
        thread->algebra->add_square(thread->backend, c, scale, a);
}

int assay_add_products(struct assay_pool_thread *thread, struct assay_matrix sums,
                       struct assay_matrix a, struct assay_matrix b, struct assay_error *err)
{
    const bool is_square = a.data == b.data;
    if (a.rows && sums.cols >= FEWEST_ROUNDED_COLS && thread->algebra->add_rounded_products &&
        !thread->backend->lacks_bf16) {
        const size_t bytes = assay_bf16_bytes(a) + (is_square ? 0 : assay_bf16_bytes(b));
        if (assay_area_reserve(&thread->rounded, thread->backend, bytes, err) != 0)
            return -1;
        thread->algebra->add_rounded_products(thread->backend, sums, a, b, thread->rounded.data);
    } else if (is_square) {
        assay_add_square(thread, sums, 1, assay_transposed(a));
    } else {
        assay_gemm(thread, sums, 1, 1, assay_transposed(a), b);
    }
    return 0;
}
