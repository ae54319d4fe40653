/* Runs of one range from the same inputs, compared by the checksums of its outputs. */
#ifndef ASSAY_PROBE_REPEATS_H
#define ASSAY_PROBE_REPEATS_H

#include "probe/split.h"

enum {
    PROBE_USUAL_RUNS = 20, /* a fault in 1 run of 5 then hides once in 100 */
    PROBE_MOST_RUNS = 100,
};

/* How long to go on: for `least` runs, and then up to `most` while there is time. */
struct probe_repeat_options {
    size_t least, most;
    double seconds;
    bool until_one_differs;
    bool as_new; /* see probe_run */
};

struct probe_repeats {
    size_t runs, odd_runs;     /* odd runs lack the commonest bits */
    struct probe_memory first; /* the outputs of the first run */
    size_t output;             /* the first output that ever differed */
    double error;              /* the most that a row of that output differed, relative */
};

/* The device is left as the last run left it. Free `first`. */
struct probe_repeats probe_repeat(struct probe_split *split, struct probe_range range,
                                  const struct probe_memory *inputs,
                                  struct probe_repeat_options options);

/* The first output whose bits differ between two runs of one range, and how far its worst row does.
 * The number of outputs if none does. */
size_t probe_first_difference(double *error, const struct probe_memory *a,
                              const struct probe_memory *b);

#endif
