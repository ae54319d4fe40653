/* How far a result is from its reference. */
#ifndef ASSAY_PROBE_DEVIATION_H
#define ASSAY_PROBE_DEVIATION_H

#include "probe/protocol.h"

struct probe_deviation {
    bool has_reference; /* if not, nothing else is set */
    double error;       /* of the worst row, relative */
    double excess;      /* that error over its bound */

    /* Of a matmul or attention. Both are relative, and typical of its rows. */
    enum assay_precision precision;
    double cost;   /* the error from exact arithmetic */
    double spread; /* the standard deviation that a sound kernel may have about the reference */
};

static inline bool probe_is_wrong(const struct probe_deviation *deviation)
{
    return deviation->has_reference && !(deviation->excess <= 1);
}

#endif
