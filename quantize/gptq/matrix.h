/* Shorthands for a pool thread's algebra. */
#ifndef ASSAY_QUANTIZE_GPTQ_MATRIX_H
#define ASSAY_QUANTIZE_GPTQ_MATRIX_H

#include "quantize/pool.h"

/* Makes room for a matrix in `area`. `data` is NULL after a failure. */
struct assay_matrix assay_matrix_in(struct assay_area *area, struct assay_pool_thread *thread,
                                    size_t rows, size_t cols, struct assay_error *err);

/* Like assay_matrix_in, and fills the matrix with zeros. */
struct assay_matrix assay_zeros_in(struct assay_area *area, struct assay_pool_thread *thread,
                                   size_t rows, size_t cols, struct assay_error *err);

/* Copies a matrix that has no gaps between its rows to the host. */
int assay_matrix_fetch(float *host, struct assay_pool_thread *thread, struct assay_matrix from,
                       struct assay_error *err);

/* to = kept to + scale from */
void assay_matrix_add(struct assay_pool_thread *thread, struct assay_matrix to, float kept,
                      float scale, struct assay_matrix from);

static inline void assay_matrix_copy(struct assay_pool_thread *thread, struct assay_matrix to,
                                     struct assay_matrix from)
{
    assay_matrix_add(thread, to, 0, 1, from);
}

/* These take an operation's own view, and empty matrices. */
void assay_blend(struct assay_pool_thread *thread, struct assay_blend blend);
void assay_gemm(struct assay_pool_thread *thread, struct assay_matrix c, float kept, float scale,
                struct assay_matrix a, struct assay_matrix b);
void assay_add_square(struct assay_pool_thread *thread, struct assay_matrix c, float scale,
                      struct assay_matrix a);

/* sums += a^T b, where both have a row for each token. If they are one matrix, only the upper
 * triangle has meaning. A GPU rounds operands of some size to BF16. */
int assay_add_products(struct assay_pool_thread *thread, struct assay_matrix sums,
                       struct assay_matrix a, struct assay_matrix b, struct assay_error *err);

/* As an operand, or the input of a blend. */
struct assay_view assay_matrix_view(struct assay_matrix m);

#endif
