/* The results of the shards of one run of ppl, kld or check, joined into that of the whole. */
#ifndef ASSAY_EVAL_SHARDS_MERGE_H
#define ASSAY_EVAL_SHARDS_MERGE_H

#include "base/json.h"

/* `shards` is an array, in any order. Refuses a gap, an overlap, and a shard of another run. */
json_t *assay_merge_shards(const json_t *shards, struct assay_error *err);

#endif
