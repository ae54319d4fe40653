#include "eval/check/controller/workaround.h"

#include <math.h>

/* Tries each subset of `candidates` that has `size` members, until one cures. */
static int try_size(unsigned *cure, unsigned candidates, int size, assay_cure_trial *trial,
                    void *context, struct assay_error *err)
{
    for (unsigned set = 0; !*cure && (set = (set - candidates) & candidates) != 0;) {
        bool cured = false;
        if (__builtin_popcount(set) == size && trial(&cured, context, set, err) != 0)
            return -1;
        *cure = cured ? set : 0;
    }
    return 0;
}

int assay_smallest_cure(unsigned *cure, unsigned candidates, unsigned likeliest,
                        assay_cure_trial *trial, void *context, struct assay_error *err)
{
    int count = __builtin_popcount(candidates);
    unsigned all = 0;
    *cure = 0;
    if (try_size(cure, candidates & likeliest, 1, trial, context, err) != 0 ||
        try_size(cure, candidates & ~likeliest, 1, trial, context, err) != 0 ||
        (!*cure && count > 1 && try_size(&all, candidates, count, trial, context, err) != 0))
        return -1;
    for (int size = 2; all && size < count; size++)
        if (try_size(cure, candidates, size, trial, context, err) != 0)
            return -1;
    *cure = *cure ? *cure : all;
    return 0;
}

/* A few runs can overstate the rate, so it is taken as if two more had passed. */
size_t assay_runs_to_clear(size_t bad, size_t runs)
{
    double needed = bad ? ceil(log(0.01) / log(1 - (double)bad / (double)(runs + 2))) : 2;
    return (size_t)fmin(fmax(needed, 2), 100);
}
