#include "base/map.h"

#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

struct assay_map_slot {
    const char *key; /* NULL in an empty slot */
    uint32_t size;
    int32_t value;
};

int assay_map_init(struct assay_map *map, size_t capacity, struct assay_error *err)
{
    size_t slots = 16;
    while (slots < 2 * capacity)
        slots *= 2;
    map->mask = slots - 1;
    map->slots = assay_alloc(slots, sizeof *map->slots, err);
    return map->slots ? 0 : -1;
}

void assay_map_free(struct assay_map *map)
{
    free(map->slots);
    map->slots = NULL;
}

static struct assay_map_slot *find_slot(const struct assay_map *map, struct assay_string key)
{
    for (size_t at = XXH3_64bits(key.data, key.size);; at++) {
        struct assay_map_slot *slot = &map->slots[at & map->mask];
        if (!slot->key || (slot->size == key.size && memcmp(slot->key, key.data, key.size) == 0))
            return slot;
    }
}

int32_t assay_map_add(struct assay_map *map, struct assay_string key, int32_t value)
{
    struct assay_map_slot *slot = find_slot(map, key);
    if (!slot->key)
        *slot = (struct assay_map_slot){key.data, (uint32_t)key.size, value};
    return slot->value;
}

int32_t assay_map_find(const struct assay_map *map, struct assay_string key)
{
    const struct assay_map_slot *slot = find_slot(map, key);
    return slot->key ? slot->value : -1;
}
