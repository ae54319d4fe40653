/* A hash table from byte strings to numbers, of a size known in advance. It does not copy
 * its keys. */
#ifndef ASSAY_BASE_MAP_H
#define ASSAY_BASE_MAP_H

#include <stdint.h>

#include "base/text.h"

struct assay_map {
    struct assay_map_slot *slots;
    size_t mask;
};

/* Makes room for `capacity` keys, which the caller must not exceed. */
int assay_map_init(struct assay_map *map, size_t capacity, struct assay_error *err);
void assay_map_free(struct assay_map *map);

/* Stores `value` (at least 0) unless `key` is present. Returns the value that `key` now has. */
int32_t assay_map_add(struct assay_map *map, struct assay_string key, int32_t value);

/* The value of `key`, or -1. */
int32_t assay_map_find(const struct assay_map *map, struct assay_string key);

#endif
