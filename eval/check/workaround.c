#include "eval/check/workaround.h"

#include <math.h>

#include "base/odds.h"

/* Tries each subset of `candidates` that has `size` members, until one passes. Does nothing if
 * `*workaround` is already set. */
static int try_size(unsigned *workaround, unsigned candidates, int size,
                    assay_workaround_test *attempt, void *context, struct assay_error *err)
{
    for (unsigned set = 0; !*workaround && (set = (set - candidates) & candidates) != 0;) {
        bool passes = false;
        if (__builtin_popcount(set) == size && attempt(&passes, context, set, err) != 0)
            return -1;
        if (passes)
            *workaround = set;
    }
    return 0;
}

int assay_smallest_workaround(unsigned *workaround, unsigned candidates, unsigned likeliest,
                              assay_workaround_test *attempt, void *context,
                              struct assay_error *err)
{
    int count = __builtin_popcount(candidates);
    unsigned all = 0;
    *workaround = 0;
    if (try_size(workaround, candidates & likeliest, 1, attempt, context, err) != 0 ||
        try_size(workaround, candidates & ~likeliest, 1, attempt, context, err) != 0)
        return -1;
    if (*workaround || count < 2)
        return 0;

    if (try_size(&all, candidates, count, attempt, context, err) != 0)
        return -1;
    for (int size = 2; all && size < count; size++)
        if (try_size(workaround, candidates, size, attempt, context, err) != 0)
            return -1;
    if (!*workaround)
        *workaround = all;
    return 0;
}

size_t assay_runs_to_clear(size_t bad, size_t runs)
{
    const double needed = bad ? assay_runs_to_rule_out(bad, runs) : 2;
    return (size_t)fmin(fmax(needed, 2), 100);
}
