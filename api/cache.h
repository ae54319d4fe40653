/* Everything that assay keeps in its cache: finding it, and removing the part that is chosen. */
#ifndef ASSAY_API_CACHE_H
#define ASSAY_API_CACHE_H

#include "hub/inventory.h"

/* NULL is last. */
extern const char *const assay_cache_kinds[];

/* Free the inventory even if this fails. */
int assay_cache_scan(struct assay_inventory *inventory, struct assay_error *err);

/* With the blobs that it uses, shared or not. A file in Hugging Face's cache counts for nothing. */
uint64_t assay_item_bytes(const struct assay_cache_item *item);

/* Finds what the chosen items alone occupy, and with `prune` removes it. For that, hold
 * assay_blobs_lock from before the scan. */
int assay_cache_sweep(uint64_t *bytes, const struct assay_inventory *inventory, bool prune,
                      struct assay_error *err);

#endif
