/* Dense matrices on the host, and OpenBLAS's work on them. The library itself gets one thread, and
 * work is cut into fixed tiles for ours, so no result depends on how many there are. */
#ifndef ASSAY_QUANTIZE_FEEDBACK_ALGEBRA_H
#define ASSAY_QUANTIZE_FEEDBACK_ALGEBRA_H

#include "base/memory.h"

struct assay_matrix {
    float *data;
    size_t rows, cols, stride; /* the stride counts floats */
    bool transposed;           /* as an operand of a product, it stands for its transpose */
};

static inline float *assay_matrix_row(struct assay_matrix m, size_t row)
{
    return m.data + row * m.stride;
}

static inline struct assay_matrix assay_matrix_at(float *data, size_t rows, size_t cols)
{
    return (struct assay_matrix){data, rows, cols, cols, false};
}

static inline struct assay_matrix assay_matrix_part(struct assay_matrix m, size_t row, size_t col,
                                                    size_t rows, size_t cols)
{
    return (struct assay_matrix){assay_matrix_row(m, row) + col, rows, cols, m.stride,
                                 m.transposed};
}

static inline struct assay_matrix assay_transposed(struct assay_matrix m)
{
    m.transposed = !m.transposed;
    return m;
}

/* Call it before any of the functions below. */
int assay_algebra_open(struct assay_error *err);

/* Zeros, to be released with free(). `data` is NULL after a failure. */
struct assay_matrix assay_matrix_new(size_t rows, size_t cols, struct assay_error *err);

void assay_matrix_copy(struct assay_matrix to, struct assay_matrix from);

/* c = kept c + scale a b, on the calling thread. */
void assay_product(struct assay_matrix c, float kept, float scale, struct assay_matrix a,
                   struct assay_matrix b);

/* c += scale a b, on all threads. */
void assay_add_product(struct assay_matrix c, float scale, struct assay_matrix a,
                       struct assay_matrix b);

/* The same for a times its own transpose, in the upper triangle of c alone. */
void assay_add_square(struct assay_matrix c, float scale, struct assay_matrix a);

/* For the symmetric h, of which it reads the upper triangle, finds the upper triangular u with
 * u^T u = h^-1. `u` has no gaps between rows. False if h is not positive definite. */
bool assay_inverse_root(struct assay_matrix u, struct assay_matrix h);

#endif
