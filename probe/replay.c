#include "probe/replay.h"

#include <math.h>

#include "probe/compare.h"
#include "probe/reference.h"
#include "probe/report.h"
#include "probe/run.h"
#include "probe/support.h"

struct job {
    struct probe_split *split;
    struct probe_range range;
    const struct probe_memory *inputs;
    struct probe_memory alone; /* the roots that the nodes wrote, run one by one */
    double *spreads;           /* for each node: how far a sound kernel's result may move */
    double tolerance;          /* the sum over the nodes that are not matmuls or attention */
};

static struct probe_outcome run_alone(struct job *job, bool counts)
{
    struct probe_split *split = job->split;
    for (size_t i = probe_next_node(split, job->range.first); i < job->range.end;
         i = probe_next_node(split, i + 1)) {
        const struct ggml_tensor *node = split->nodes[i];
        probe_run(split, (struct probe_range){i, i + 1}, true);
        char *result = probe_download(probe_root(node));
        const struct probe_deviation deviation = probe_judge_node(split, i, &job->alone, result);
        const double tolerance = deviation.spread ? 0 : probe_tolerance(node, &job->alone);
        job->spreads[i - job->range.first] =
            deviation.spread + tolerance / PROBE_PERTURBATION_FACTOR;
        job->tolerance += tolerance;
        probe_keep(&job->alone, probe_root(node), result);
        if (probe_is_wrong(&deviation))
            return (struct probe_outcome){deviation, {i, i + 1}, false};
        if (counts)
            probe_tally(split, node, &deviation);
    }
    return (struct probe_outcome){0};
}

/* Runs the nodes other than matmuls and attention on the CPU, with each node's result moved as far
 * as a sound kernel's might be. */
static struct probe_memory run_perturbed(const struct job *job)
{
    const struct probe_split *split = job->split;
    struct probe_memory moved = {.earlier = job->inputs};
    for (size_t i = probe_next_node(split, job->range.first); i < job->range.end;
         i = probe_next_node(split, i + 1)) {
        const struct ggml_tensor *node = split->nodes[i];
        const bool is_heavy = probe_is_matmul_or_attention(node);
        char *result = NULL;
        if (!is_heavy && !probe_picks(node))
            result = probe_run_on_cpu(node, &moved);
        if (!result)
            result = probe_duplicate(&job->alone, probe_root(node));
        const struct probe_tensor view = probe_view_in(node, result);
        probe_perturb(&view, job->spreads[i - job->range.first], is_heavy, i);
        probe_keep(&moved, probe_root(node), result);
    }
    return moved;
}

static void keep_worse(struct probe_deviation *worst, struct probe_deviation other)
{
    if (other.has_reference && !(other.excess <= worst->excess))
        *worst = other;
}

/* If a near-tie fell the other way, the picks are all that can be compared. */
static struct probe_deviation compare_outputs(const struct job *job,
                                              const struct probe_memory *fused,
                                              const struct probe_memory *moved)
{
    struct probe_deviation values = {.has_reference = true}, picks = values;
    bool picks_differ = false;
    for (const struct probe_copy *at = fused->copies; at < fused->copies + fused->count; at++) {
        const struct ggml_tensor *root = probe_root(at->tensor);
        const struct probe_tensor result = probe_on_host(at->tensor, at->data),
                                  expected = probe_look_up(&job->alone, at->tensor);
        if (probe_picks(root)) {
            const struct probe_tensor scores = probe_look_up(&job->alone, probe_sources(root)[0]);
            picks_differ |= probe_checksum(&result) != probe_checksum(&expected);
            keep_worse(&picks, probe_compare_picks(&result, &expected, &scores, false));
        } else {
            const struct probe_tensor perturbed = probe_look_up(moved, at->tensor);
            keep_worse(&values, probe_compare(&result, &expected, moved ? &perturbed : NULL,
                                              job->tolerance));
        }
    }
    return picks_differ ? picks : values;
}

static struct probe_outcome run_together(const struct job *job)
{
    probe_upload_all(job->inputs);
    probe_run(job->split, job->range, true);
    struct probe_memory fused = probe_download_outputs(job->split, job->range);
    struct probe_deviation deviation = compare_outputs(job, &fused, NULL);
    if (probe_is_wrong(&deviation)) {
        struct probe_memory moved = run_perturbed(job);
        deviation = compare_outputs(job, &fused, &moved);
        probe_memory_free(&moved);
    }
    probe_memory_free(&fused);
    return (struct probe_outcome){deviation, job->range, true};
}

struct probe_outcome probe_replay(struct probe_split *split, struct probe_range range,
                                  const struct probe_memory *inputs, bool counts)
{
    struct job job = {.split = split,
                      .range = range,
                      .inputs = inputs,
                      .alone.earlier = inputs,
                      .spreads = probe_alloc(range.end - range.first, sizeof *job.spreads)};
    struct probe_outcome outcome = run_alone(&job, counts);
    if (!probe_is_wrong(&outcome.deviation) && probe_count_nodes(split, range) > 1) {
        outcome = run_together(&job);
        probe_page->fusions += counts;
    }
    probe_memory_free(&job.alone);
    free(job.spreads);
    return outcome;
}
