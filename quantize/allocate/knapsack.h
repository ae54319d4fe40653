/* Choosing one option for each item, for the least total cost within a number of bytes. */
#ifndef ASSAY_QUANTIZE_ALLOCATE_KNAPSACK_H
#define ASSAY_QUANTIZE_ALLOCATE_KNAPSACK_H

#include "base/memory.h"
#include "gguf/types.h"

struct assay_knapsack_option {
    const struct assay_type *type;
    uint64_t bytes;
    double cost;
};

struct assay_knapsack_item {
    struct assay_knapsack_option options[ASSAY_TYPE_LIMIT];
    size_t count, chosen;
};

/* The bytes that the smallest options take. */
uint64_t assay_least_bytes(const struct assay_knapsack_item *items, size_t count);

/* Sets each item's `chosen`. `budget` is at least the least bytes. Afterwards no one item can
 * change to an option that fits and costs less. */
int assay_knapsack(struct assay_knapsack_item *items, size_t count, uint64_t budget,
                   struct assay_error *err);

#endif
