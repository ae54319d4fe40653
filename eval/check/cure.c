#include "eval/check/cure.h"

#include <math.h>

int assay_smallest_cure(unsigned *cure, unsigned candidates, assay_cure_trial *trial, void *context,
                        struct assay_error *err)
{
    bool cured = false;
    *cure = 0;
    if (candidates && trial(&cured, context, candidates, err) != 0)
        return -1;
    for (int size = 1; cured && size < __builtin_popcount(candidates); size++)
        for (unsigned set = 0; (set = (set - candidates) & candidates) != 0;) {
            bool enough = false;
            if (__builtin_popcount(set) == size && trial(&enough, context, set, err) != 0)
                return -1;
            if (enough) {
                *cure = set;
                return 0;
            }
        }
    *cure = cured ? candidates : 0;
    return 0;
}

/* A few runs can overstate the rate, so it is taken as if two more had passed. */
size_t assay_runs_to_clear(size_t bad, size_t runs)
{
    double needed = bad ? ceil(log(0.01) / log(1 - (double)bad / (double)(runs + 2))) : 2;
    return (size_t)fmin(fmax(needed, 2), 100);
}
