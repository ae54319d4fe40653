/* How often to repeat a test of a fault that strikes only in some runs. */
#ifndef ASSAY_BASE_ODDS_H
#define ASSAY_BASE_ODDS_H

#include <math.h>
#include <stddef.h>

/* How many runs must all pass, for a fault that struck `bad` of `runs` times to have under a 1%
 * chance of hiding. `bad` is at least 1. A few runs can overstate the rate, so it is taken as if
 * two more had passed. */
static inline double assay_runs_to_rule_out(size_t bad, size_t runs)
{
    return ceil(log(0.01) / log(1 - (double)bad / (double)(runs + 2)));
}

#endif
