/* The verdict on one node, from copies of its inputs. Matmuls and attention are judged by our own
 * arithmetic, and other operations by the plain code of the build's CPU back end. */
#ifndef ASSAY_PROBE_REFERENCE_H
#define ASSAY_PROBE_REFERENCE_H

#include "probe/deviation.h"
#include "probe/split.h"

/* `before` has the node's inputs, and `result` is its root as the device left it. */
struct probe_deviation probe_judge_node(const struct probe_split *split, size_t index,
                                        const struct probe_memory *before, char *result);

/* The node's root as the CPU leaves it, to be released with free(); NULL if the CPU cannot
 * run it. */
char *probe_run_on_cpu(const struct ggml_tensor *node, const struct probe_memory *before);

/* The relative error of a row that a sound kernel of this operation may have, against the build's
 * CPU. */
double probe_tolerance(const struct ggml_tensor *node, const struct probe_memory *before);

/* Whether its results are indices, chosen by the scores in its first source. */
bool probe_picks(const struct ggml_tensor *node);

#endif
