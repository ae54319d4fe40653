#include "probe/repeats.h"

#include <math.h>

#include "probe/compare.h"
#include "probe/run.h"
#include "probe/support.h"

static bool same_bits(const struct probe_tensor *a, const struct probe_tensor *b)
{
    for (size_t r = 0; r < probe_rows(a); r++)
        if (!probe_same_row(a, probe_row(a, r), probe_row(b, r)))
            return false;
    return true;
}

size_t probe_first_difference(double *error, const struct probe_memory *a,
                              const struct probe_memory *b)
{
    *error = 0;
    for (size_t i = 0; i < a->count; i++) {
        const struct probe_tensor x = probe_on_host(a->copies[i].tensor, a->copies[i].data),
                                  y = probe_on_host(b->copies[i].tensor, b->copies[i].data);
        if (same_bits(&x, &y))
            continue;
        /* Either may be the one that is not finite. */
        const double one = probe_compare(&x, &y, NULL, 1).error,
                     other = probe_compare(&y, &x, NULL, 1).error;
        *error = isinf(other) ? other : one;
        return i;
    }
    return a->count;
}

static size_t count_odd(const uint64_t *checksums, size_t runs)
{
    size_t commonest = 0;
    for (size_t i = 0; i < runs; i++) {
        size_t alike = 0;
        for (size_t j = 0; j < runs; j++)
            alike += checksums[i] == checksums[j];
        commonest = assay_max(commonest, alike);
    }
    return runs - commonest;
}

/* A run that equals the first has the checksum 0, and any other that of the output where
 * it parts. */
struct probe_repeats probe_repeat(struct probe_split *split, struct probe_range range,
                                  const struct probe_memory *inputs,
                                  struct probe_repeat_options options)
{
    const double deadline = probe_now() + options.seconds;
    uint64_t checksums[PROBE_MOST_RUNS] = {0};
    struct probe_repeats repeats = {.runs = 1};
    probe_upload_all(inputs);
    probe_run(split, range, options.as_new);
    repeats.first = probe_download_outputs(split, range);
    repeats.output = repeats.first.count;

    while (repeats.runs < assay_min(options.most, PROBE_MOST_RUNS) && !split->status &&
           (repeats.runs < options.least || probe_now() < deadline) &&
           !(options.until_one_differs && repeats.output < repeats.first.count)) {
        probe_upload_all(inputs);
        probe_run(split, range, options.as_new);
        struct probe_memory latest = probe_download_outputs(split, range);
        double error;
        const size_t output = probe_first_difference(&error, &repeats.first, &latest);
        if (output < latest.count) {
            const struct probe_copy *copy = &latest.copies[output];
            const struct probe_tensor tensor = probe_on_host(copy->tensor, copy->data);
            checksums[repeats.runs] = probe_checksum(&tensor) | 1;
        }
        if (output <= repeats.output) {
            repeats.error = output < repeats.output ? error : fmax(error, repeats.error);
            repeats.output = output;
        }
        probe_memory_free(&latest);
        repeats.runs++;
    }
    repeats.odd_runs = count_odd(checksums, repeats.runs);
    return repeats;
}
