#include "gguf/listed_rows.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/parallel.h"

enum {
    DIGIT_BITS = 11,
    DIGITS = 1 << DIGIT_BITS,
    TASK_BYTES = 1 << 18, /* of wanted rows */
    GAP_BYTES = 4096,     /* the most that is read in vain between two rows */
    READ_BYTES = 1 << 16,
};

struct entry {
    uint32_t row, place;
};

/* One pass of a radix sort. A wave lists millions of n-grams, and the GPU waits meanwhile. */
static void sort_by_digit(struct entry *to, const struct entry *from, size_t count, unsigned shift)
{
    size_t starts[DIGITS + 1] = {0};
    for (size_t i = 0; i < count; i++)
        starts[1 + (from[i].row >> shift) % DIGITS]++;
    for (size_t digit = 1; digit < DIGITS; digit++)
        starts[digit] += starts[digit - 1];
    for (size_t i = 0; i < count; i++)
        to[starts[(from[i].row >> shift) % DIGITS]++] = from[i];
}

int assay_sort_listed_rows(int32_t *places, int32_t *listed, size_t *count, struct assay_error *err)
{
    const size_t all = *count;
    struct entry *memory = assay_alloc(2 * all, sizeof *memory, err);
    if (!memory)
        return -1;
    struct entry *sorted = memory, *spare = memory + all;
    uint64_t bits = 0;
    for (size_t i = 0; i < all; i++) {
        sorted[i] = (struct entry){(uint32_t)listed[i], (uint32_t)i};
        bits |= sorted[i].row;
    }
    for (unsigned shift = 0; bits >> shift; shift += DIGIT_BITS) {
        struct entry *from = sorted;
        sort_by_digit(spare, from, all, shift);
        sorted = spare;
        spare = from;
    }
    *count = 0;
    for (size_t i = 0; i < all; i++) {
        if (i == 0 || sorted[i].row != sorted[i - 1].row)
            listed[(*count)++] = (int32_t)sorted[i].row;
        places[sorted[i].place] = (int32_t)*count - 1;
    }
    free(memory);
    return 0;
}

struct job {
    char *out;
    const struct assay_source *source;
    const struct assay_tensor *tensor;
    const int32_t *listed;
    size_t count, rows_per_task, rows_per_read;
};

static int read_some(void *context, size_t task, void *scratch, struct assay_error *err)
{
    const struct job *job = context;
    const int32_t *listed = job->listed;
    const size_t bytes = job->tensor->row_bytes, longest_step = 1 + GAP_BYTES / bytes,
                 end = assay_min((task + 1) * job->rows_per_task, job->count);
    for (size_t next = task * job->rows_per_task; next < end;) {
        const size_t first = (size_t)listed[next];
        size_t last = next;
        while (last + 1 < end && listed[last + 1] >= listed[last] &&
               (size_t)(listed[last + 1] - listed[last]) <= longest_step &&
               (size_t)listed[last + 1] - first < job->rows_per_read)
            last++;
        if (job->source->read(job->source, job->tensor, scratch, first,
                              (size_t)listed[last] - first + 1, err) != 0)
            return -1;
        for (; next <= last; next++)
            memcpy(job->out + next * bytes,
                   (char *)scratch + ((size_t)listed[next] - first) * bytes, bytes);
    }
    return 0;
}

int assay_read_listed_rows(void *out, const struct assay_source *source,
                           const struct assay_tensor *tensor, const int32_t *listed, size_t count,
                           struct assay_error *err)
{
    struct job job = {.out = out,
                      .source = source,
                      .tensor = tensor,
                      .listed = listed,
                      .count = count,
                      .rows_per_task = assay_ceil_div(TASK_BYTES, tensor->row_bytes),
                      .rows_per_read = assay_ceil_div(READ_BYTES, tensor->row_bytes)};
    return assay_parallel(read_some, &job, assay_ceil_div(count, job.rows_per_task),
                          job.rows_per_read * tensor->row_bytes, err);
}
