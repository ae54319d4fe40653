/* What assay has put in its cache, as items that are listed and removed whole; and the items that
 * are downloads from the hub. The folder may be shared, so a file belongs to an item only if its
 * name and place show that assay made it. */
#ifndef ASSAY_HUB_INVENTORY_H
#define ASSAY_HUB_INVENTORY_H

#include <stdint.h>
#include <time.h>

#include "base/memory.h"

/* Each buffer holds words with terminators. */
struct assay_cache_item {
    const char *kind;
    char name[520];
    struct assay_buffer paths; /* of its own files, in the order for removing them */
    struct assay_buffer blobs; /* the digests of those that it uses, which others may share */
    struct assay_buffer refs;
    uint64_t bytes; /* of its own files */
    time_t used;
    bool unfinished;
    bool foreign; /* it may be another's, so it is neither listed nor removed; its blobs stay */
    bool chosen;
};

/* Start from {0}. */
struct assay_inventory {
    struct assay_buffer items;
};

static inline size_t assay_inventory_count(const struct assay_inventory *inventory)
{
    return inventory->items.size / sizeof(struct assay_cache_item);
}

static inline struct assay_cache_item *assay_inventory_at(const struct assay_inventory *inventory,
                                                          size_t index)
{
    return (struct assay_cache_item *)inventory->items.data + index;
}

/* Adds a file, or a link, to the item. Its last change counts as a use; so does its last reading,
 * if `by_access`. */
void assay_item_add_file(struct assay_cache_item *item, const char *path, bool by_access);

/* Moves `item` into the inventory, or frees it if it has no files. */
int assay_inventory_add(struct assay_inventory *inventory, struct assay_cache_item *item,
                        struct assay_error *err);

/* Adds each revision, and each blob or partial download that no revision uses. */
int assay_inventory_add_downloads(struct assay_inventory *inventory, const char *kind,
                                  struct assay_error *err);

void assay_inventory_free(struct assay_inventory *inventory);

#endif
