/* The replay of a range on its real inputs. Each node runs alone, and is judged from the inputs
 * that the device gave it, so no error accumulates. Then they run together, as the back end would
 * fuse them, and must give the same results. */
#ifndef ASSAY_PROBE_REPLAY_H
#define ASSAY_PROBE_REPLAY_H

#include "probe/deviation.h"
#include "probe/split.h"

struct probe_outcome {
    struct probe_deviation deviation; /* of what was wrong, if anything */
    struct probe_range range;         /* that node; or all, if only their fusion was wrong */
    bool is_fusion;
};

/* The device and `inputs` both hold the range's inputs. Nodes are added to the page's tallies if
 * `counts`. Unless a node was wrong, the device is left as a run of the range would leave it. */
struct probe_outcome probe_replay(struct probe_split *split, struct probe_range range,
                                  const struct probe_memory *inputs, bool counts);

#endif
