/* Checked sizes, allocation that reports its failure, and a buffer that grows. */
#ifndef ASSAY_BASE_MEMORY_H
#define ASSAY_BASE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

#include "base/error.h"

#define ASSAY_COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline size_t assay_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t assay_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t assay_ceil_div(size_t n, size_t step)
{
    return (n + step - 1) / step;
}

static inline size_t assay_round_up(size_t n, size_t step)
{
    return assay_ceil_div(n, step) * step;
}

/* Multiplies `*n` by `factor`; false if the product does not fit. */
static inline bool assay_scale_size(size_t *n, size_t factor)
{
    return !__builtin_mul_overflow(*n, factor, n);
}

/* `count` zeroed items, to be released with free(). A count of 0 succeeds. */
void *assay_alloc(size_t count, size_t size, struct assay_error *err);

/* Uninitialised memory aligned for vector code, in huge pages if it is large; NULL on failure. */
void *assay_alloc_aligned(size_t bytes);

char *assay_copy_string(const char *text, struct assay_error *err);

/* Bytes that grow, always followed by a zero that `size` does not count. Start from {0}. Running
 * out of memory is remembered, so a series of appends needs one assay_buffer_check at its end. */
struct assay_buffer {
    char *data;
    size_t size, capacity;
    bool failed;
};

void assay_buffer_append(struct assay_buffer *buffer, const void *bytes, size_t size);
void assay_buffer_puts(struct assay_buffer *buffer, const char *text);
void assay_buffer_printf(struct assay_buffer *buffer, const char *format, ...) ASSAY_PRINTF(2, 3);

/* Sets the size. Bytes that are new to it are zeros. */
int assay_buffer_resize(struct assay_buffer *buffer, size_t size, struct assay_error *err);

/* The same, for a caller that will write the first `filled` bytes. Those are left as they are. */
int assay_buffer_resize_to_fill(struct assay_buffer *buffer, size_t size, size_t filled,
                                struct assay_error *err);

int assay_buffer_check(const struct assay_buffer *buffer, struct assay_error *err);
void assay_buffer_free(struct assay_buffer *buffer);

#endif
