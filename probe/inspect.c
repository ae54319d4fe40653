#include "probe/inspect.h"

#include <math.h>

#include "base/odds.h"
#include "probe/compare.h"
#include "probe/repeats.h"
#include "probe/replay.h"
#include "probe/report.h"
#include "probe/run.h"
#include "probe/support.h"

enum {
    RUNS_TO_REPLAY_A_GRAPH = 4 /* CUDA captures one in the second run of the same nodes */
};

/* On a slow device there are fewer repeats than usual. */
static const double repeat_seconds = 3, confirm_seconds = 20;
/* Adding the same terms in another order, as atomic additions do, moves a row by less than this. */
static const double reordering_error = 2e-5;
/* Cuts may lose a fusion. Its other roundings then flip 8-bit codes in up to a layer's matmuls. */
static const double flipped_codes_error = 0.1;

/* A range, with the inputs that it had. */
struct suspect {
    struct probe_range range;
    struct probe_memory inputs;
};

/* Whether a range fails. It may run it up to `tries` times. */
typedef bool range_test(struct probe_split *split, const struct suspect *suspect, size_t tries);

static bool varies(struct probe_split *split, const struct suspect *suspect, size_t tries)
{
    probe_upload_all(&suspect->inputs);
    probe_run_afresh(split, suspect->range);
    struct probe_repeats repeats =
        probe_repeat(split, suspect->range, &suspect->inputs,
                     (struct probe_repeat_options){
                         .least = tries, .most = tries, .until_one_differs = true, .as_new = true});
    probe_memory_free(&repeats.first);
    return repeats.odd_runs > 0;
}

static struct probe_outcome replay(struct probe_split *split, const struct suspect *suspect)
{
    probe_upload_all(&suspect->inputs);
    return probe_replay(split, suspect->range, &suspect->inputs, false);
}

static bool is_wrong(struct probe_split *split, const struct suspect *suspect, size_t tries)
{
    for (size_t i = 0; i < tries; i++) {
        const struct probe_outcome outcome = replay(split, suspect);
        if (probe_is_wrong(&outcome.deviation))
            return true;
    }
    return false;
}

static bool is_changed_by_cuts(struct probe_split *split, const struct suspect *suspect,
                               size_t tries)
{
    struct probe_repeats uncut =
        probe_repeat(split, suspect->range, &suspect->inputs,
                     (struct probe_repeat_options){.least = tries, .most = tries, .as_new = true});
    probe_upload_all(&suspect->inputs);
    probe_run_groups(split, suspect->range);
    struct probe_memory cut = probe_download_outputs(split, suspect->range);
    double error;
    const bool changed = probe_first_difference(&error, &uncut.first, &cut) < cut.count;
    probe_memory_free(&uncut.first);
    probe_memory_free(&cut);
    return changed;
}

/* A part of `whole`, with the inputs that the nodes before it give it. */
static struct suspect subrange_of(struct probe_split *split, const struct suspect *whole,
                                  struct probe_range range)
{
    probe_upload_all(&whole->inputs);
    probe_run_groups(split, (struct probe_range){whole->range.first, range.first});
    return (struct suspect){range, probe_download_inputs(split, range, true)};
}

/* The index of the range's computing node number `n`; or its end. */
static size_t nth_node(const struct probe_split *split, struct probe_range range, size_t n)
{
    size_t at = probe_next_node(split, range.first);
    for (; n > 0 && at < range.end; n--)
        at = probe_next_node(split, at + 1);
    return assay_min(at, range.end);
}

/* Bisects for the earliest end, and then for the latest start, with which it still fails. */
static struct suspect shrink(struct probe_split *split, const struct suspect *whole,
                             range_test *fails, size_t tries)
{
    const struct probe_range all = whole->range;
    size_t first = 0, end = probe_count_nodes(split, all);
    for (size_t passes = 0; end - passes > 1;) {
        const size_t middle = (passes + end) / 2;
        struct suspect start = subrange_of(
            split, whole, (struct probe_range){all.first, nth_node(split, all, middle)});
        if (fails(split, &start, tries))
            end = middle;
        else
            passes = middle;
        probe_memory_free(&start.inputs);
    }
    const size_t end_node = nth_node(split, all, end);
    for (size_t passes = end; passes - first > 1;) {
        const size_t middle = (first + passes) / 2;
        struct suspect rest =
            subrange_of(split, whole, (struct probe_range){nth_node(split, all, middle), end_node});
        if (fails(split, &rest, tries))
            first = middle;
        else
            passes = middle;
        probe_memory_free(&rest.inputs);
    }
    return subrange_of(split, whole, (struct probe_range){nth_node(split, all, first), end_node});
}

/* How often to run a range before concluding that it lacks a fault of this rate. */
static size_t tries_for(size_t bad_runs, size_t runs)
{
    if (bad_runs == runs)
        return 1;
    return (size_t)fmin(1 + assay_runs_to_rule_out(assay_max(bad_runs, 1), runs), PROBE_MOST_RUNS);
}

/* Replays the range again and again, and keeps the worst error. */
static void count_bad_runs(struct assay_probe_finding *finding, struct probe_split *split,
                           const struct suspect *suspect)
{
    const double deadline = probe_now() + confirm_seconds;
    for (; finding->runs < PROBE_USUAL_RUNS && (finding->runs < 3 || probe_now() < deadline);
         finding->runs++) {
        const struct probe_deviation deviation = replay(split, suspect).deviation;
        finding->bad_runs += probe_is_wrong(&deviation);
        if (deviation.excess > finding->excess) {
            finding->error = deviation.error;
            finding->excess = deviation.excess;
        }
    }
}

static void report_wrong(struct probe_split *split, const struct suspect *group,
                         const struct probe_outcome *outcome)
{
    const struct assay_probe_finding seen = {.cause = outcome->is_fusion ? ASSAY_WRONG_FUSION
                                                                         : ASSAY_WRONG_NODE,
                                             .error = outcome->deviation.error,
                                             .excess = outcome->deviation.excess,
                                             .runs = 1,
                                             .bad_runs = 1};
    struct assay_probe_finding finding = seen;
    struct suspect smallest = subrange_of(split, group, outcome->range);
    count_bad_runs(&finding, split, &smallest);
    if (outcome->is_fusion && finding.bad_runs > 1) {
        probe_memory_free(&smallest.inputs);
        smallest = shrink(split, group, is_wrong, tries_for(finding.bad_runs, finding.runs));
        finding.excess = 1; /* so that the error becomes that of the smaller range */
        finding.runs = finding.bad_runs = 1;
        count_bad_runs(&finding, split, &smallest);
    }
    probe_report(split, smallest.range, &smallest.inputs, finding);
    probe_memory_free(&smallest.inputs);
}

static bool replay_groups(struct probe_split *split)
{
    for (size_t first = 0, end; first < split->count && !split->status; first = end) {
        end = probe_group_end(split, first);
        struct suspect group = {{first, end}, {0}};
        group.inputs = probe_download_inputs(split, group.range, true);
        const struct probe_outcome outcome = probe_replay(split, group.range, &group.inputs, true);
        const bool failed = probe_is_wrong(&outcome.deviation);
        if (failed) {
            report_wrong(split, &group, &outcome);
            probe_upload_all(&group.inputs);
            probe_run_groups(split, (struct probe_range){first, split->count});
        }
        probe_memory_free(&group.inputs);
        if (failed)
            return true;
    }
    return false;
}

/* The groups that lead up to an output of the split. Most of its outputs are writes to the cache,
 * two in a layer, so these start before the last layer whose own were right. */
static struct probe_range leading_to(const struct probe_split *split,
                                     const struct probe_memory *outputs, size_t output)
{
    const size_t from = output >= 4 ? outputs->copies[output - 4].node : 0;
    struct probe_range range = {0, 0};
    while (range.end <= outputs->copies[output].node) {
        if (range.end <= from)
            range.first = range.end;
        range.end = probe_group_end(split, range.end);
    }
    return range;
}

/* Shrinks a range that varies. False if it does so only by the order of a sum. The commonest bits
 * may be the wrong ones, as when a CUDA graph is, so the reference counts the bad runs if
 * it can. */
static bool place_race(struct probe_split *split, const struct suspect *near,
                       struct assay_probe_finding finding, size_t tries)
{
    struct suspect smallest = shrink(split, near, varies, tries);
    struct probe_repeats again =
        probe_repeat(split, smallest.range, &smallest.inputs,
                     (struct probe_repeat_options){.least = assay_max(tries / 2, PROBE_USUAL_RUNS),
                                                   .most = PROBE_MOST_RUNS,
                                                   .as_new = true});
    bool is_race = true;
    if (again.odd_runs) {
        const struct probe_type type = probe_type_of(again.first.copies[again.output].tensor->type);
        is_race = !(again.error <= reordering_error + probe_storage_tolerance(&type));
        finding.error = again.error;
        finding.runs = again.runs;
        finding.bad_runs = again.odd_runs;
    }
    struct assay_probe_finding judged = {.cause = ASSAY_RACE};
    if (is_race) {
        count_bad_runs(&judged, split, &smallest);
        probe_report(split, smallest.range, &smallest.inputs, judged.bad_runs ? judged : finding);
    }
    probe_page->unordered += !is_race;
    probe_memory_free(&again.first);
    probe_memory_free(&smallest.inputs);
    return is_race;
}

/* For a fault that shows first in `output`, one of the whole split's. False if it is no fault. */
static bool report_from_whole(struct probe_split *split, const struct suspect *near,
                              const struct probe_copy *output, struct assay_probe_finding finding,
                              size_t tries)
{
    if (!varies(split, near, tries)) {
        probe_report_unplaced(split, output->node, finding);
        return true;
    }
    finding.cause = ASSAY_RACE;
    return place_race(split, near, finding, tries);
}

static bool report_race(struct probe_split *split, const struct suspect *whole,
                        const struct probe_repeats *seen)
{
    const struct assay_probe_finding finding = {.cause = ASSAY_RACE,
                                                .error = seen->error,
                                                .excess = NAN,
                                                .runs = seen->runs,
                                                .bad_runs = seen->odd_runs};
    struct suspect near = subrange_of(split, whole, leading_to(split, &seen->first, seen->output));
    const bool is_race = report_from_whole(
        split, &near, &seen->first.copies[seen->output], finding,
        assay_max(2 * tries_for(seen->odd_runs, seen->runs), 2 * (size_t)PROBE_USUAL_RUNS));
    probe_memory_free(&near.inputs);
    return is_race;
}

/* Whether the same nodes give other bits as a graph that the back end has not seen. No fusion is
 * lost that way, so the back end has kept something of an earlier graph. */
static bool is_stale(struct probe_split *split, const struct suspect *whole,
                     const struct probe_repeats *uncut)
{
    probe_upload_all(&whole->inputs);
    probe_run_afresh(split, whole->range);
    struct probe_memory afresh = probe_download_outputs(split, whole->range);
    double error;
    const bool differs = probe_first_difference(&error, &afresh, &uncut->first) < afresh.count;
    probe_memory_free(&afresh);
    return differs;
}

/* The groups were right, and have just run. If the whole split gave other bits, either a fusion
 * crosses the cuts and is judged now, or the whole takes a path that no range does. */
static bool compare_with_uncut(struct probe_split *split, const struct suspect *whole,
                               const struct probe_repeats *uncut)
{
    struct probe_memory cut = probe_download_outputs(split, whole->range);
    double error;
    const size_t output = probe_first_difference(&error, &cut, &uncut->first);
    probe_memory_free(&cut);
    if (output == uncut->first.count)
        return false;

    const struct probe_copy *differing = &uncut->first.copies[output];
    const struct probe_type type = probe_type_of(differing->tensor->type);
    const bool stale = is_stale(split, whole, uncut);
    struct suspect near = subrange_of(split, whole, leading_to(split, &uncut->first, output));
    bool failed;
    if (!stale && is_changed_by_cuts(split, &near, 1)) {
        struct suspect fusion = shrink(split, &near, is_changed_by_cuts, 1);
        const struct probe_outcome outcome = replay(split, &fusion);
        failed = probe_is_wrong(&outcome.deviation);
        if (failed)
            report_wrong(split, &fusion, &outcome);
        probe_memory_free(&fusion.inputs);
    } else {
        const double bound =
            (stale ? reordering_error : flipped_codes_error) + probe_storage_tolerance(&type);
        const struct assay_probe_finding finding = {.cause = ASSAY_WRONG_UNCUT,
                                                    .error = error,
                                                    .excess = error / bound,
                                                    .runs = uncut->runs,
                                                    .bad_runs = uncut->runs};
        failed = !(error <= bound) || varies(split, &near, RUNS_TO_REPLAY_A_GRAPH);
        if (failed)
            failed = report_from_whole(split, &near, differing, finding, RUNS_TO_REPLAY_A_GRAPH);
    }
    probe_page->changed_by_cut += !failed;
    probe_memory_free(&near.inputs);
    probe_upload_all(&whole->inputs);
    probe_run_groups(split, whole->range);
    return failed;
}

bool probe_inspect(struct probe_split *split)
{
    if (probe_page->plan.task == ASSAY_PROBE_CUTS_ONLY)
        return replay_groups(split);

    struct suspect whole = {probe_whole(split),
                            probe_download_inputs(split, probe_whole(split), false)};
    const bool is_rerun = probe_page->plan.task == ASSAY_PROBE_RERUN;
    struct probe_repeats uncut = probe_repeat(
        split, whole.range, &whole.inputs,
        (struct probe_repeat_options){.least = 2,
                                      .most = is_rerun ? PROBE_MOST_RUNS : PROBE_USUAL_RUNS,
                                      .seconds = is_rerun ? 0.5 : repeat_seconds});
    if (!probe_page->least_runs || uncut.runs < probe_page->least_runs)
        probe_page->least_runs = uncut.runs;

    bool failed = false;
    if (!split->status && uncut.odd_runs)
        failed = report_race(split, &whole, &uncut);
    probe_upload_all(&whole.inputs);
    if (failed)
        probe_run_groups(split, whole.range);
    else
        failed = replay_groups(split);
    if (!failed && !split->status && !uncut.odd_runs)
        failed = compare_with_uncut(split, &whole, &uncut);
    probe_memory_free(&uncut.first);
    probe_memory_free(&whole.inputs);
    return failed;
}
