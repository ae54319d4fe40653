#include "probe/run.h"

#include <string.h>

#include "probe/site.h"
#include "probe/support.h"

/* A part is a copy of the graph's structure, as ggml's own views are, which recent builds do not
 * export. It keeps the counts of uses that fusion consults, and loses the uid, which is last. */
void probe_run(struct probe_split *split, struct probe_range range, bool as_new)
{
    union {
        struct ggml_graph graph;
        uint64_t words[GGML_GRAPH_ROOM / sizeof(uint64_t)];
    } part = {0};
    const bool is_whole = range.end - range.first == split->count && !as_new;
    if (range.first == range.end)
        return;
    memcpy(&part, split->graph, ggml_layout.graph_bytes);
    part.graph.capacity = part.graph.leaf_count = 0;
    part.graph.nodes += range.first;
    part.graph.node_count = (int)(range.end - range.first);
    part.words[ASSAY_COUNT(part.words) - 1] = 0;

    probe_mark(split, range, is_whole ? ASSAY_IN_BUILD : ASSAY_IN_RANGE);
    const int status = split->compute(split->backend, is_whole ? split->graph : &part.graph);
    ggml.backend_synchronize(split->backend);
    probe_page->activity = ASSAY_IN_PROBE;
    if (!split->status)
        split->status = status;
}

/* CUDA replays a graph only while its nodes stay the same in every byte, so the first gets another
 * name for this run. */
void probe_run_afresh(struct probe_split *split, struct probe_range range)
{
    static unsigned runs;
    struct ggml_tensor *first = split->nodes[range.first];
    char name[GGML_TENSOR_ROOM], other[GGML_TENSOR_ROOM] = "";
    PROBE_SET_TEXT(name, ggml.get_name(first));
    PROBE_APPEND(other, "%s (%u)", name, ++runs);
    ggml.set_name(first, other);
    probe_run(split, range, true);
    ggml.set_name(first, name);
}

void probe_run_groups(struct probe_split *split, struct probe_range range)
{
    for (size_t first = range.first, end; first < range.end; first = end) {
        end = assay_min(probe_group_end(split, first), range.end);
        probe_run(split, (struct probe_range){first, end}, true);
    }
}
