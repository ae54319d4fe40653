#include "probe/report.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "probe/run.h"
#include "probe/save.h"
#include "probe/site.h"
#include "probe/support.h"

void probe_count_work(const struct probe_split *split)
{
    struct assay_probe_page *page = probe_page;
    const char *name = ggml.backend_name(split->backend);
    size_t at = 0;
    while (at < page->backend_count && strcmp(page->backends[at].name, name) != 0)
        at++;
    if (at == ASSAY_PROBE_MAX_BACKENDS)
        return;
    struct assay_probe_backend *backend = &page->backends[at];
    if (at == page->backend_count) {
        void *device = ggml.backend_get_device(split->backend);
        PROBE_SET_TEXT(backend->name, name);
        PROBE_SET_TEXT(backend->description, device ? ggml.backend_dev_description(device) : "");
        page->backend_count++;
    }
    for (int i = 0; i < split->graph->node_count; i++) {
        const struct ggml_tensor *node = split->graph->nodes[i];
        if (probe_is_matmul(node))
            backend->multiplications +=
                (double)probe_sources(node)[0]->ne[0] *
                (double)(node->ne[0] * node->ne[1] * node->ne[2] * node->ne[3]);
    }
}

void probe_tally(const struct probe_split *split, const struct ggml_tensor *node,
                 const struct probe_deviation *deviation)
{
    /* The type that is tallied is that of a matmul's weights, attention's keys, or else
     * the result. */
    const struct ggml_tensor *typed = node;
    if (probe_is_matmul_or_attention(node))
        typed = probe_sources(node)[probe_is_matmul(node) ? 0 : 1];
    struct assay_probe_tally key = {.precision = deviation->precision,
                                    .has_reference = deviation->has_reference};
    PROBE_SET_TEXT(key.backend, ggml.backend_name(split->backend));
    PROBE_SET_TEXT(key.op, ggml.op_name(node->op));
    PROBE_SET_TEXT(key.type, probe_type_of(typed->type).name);

    struct assay_probe_tally *tally = probe_page->tallies, *end = tally + probe_page->tally_count;
    while (tally < end && !assay_same_tally(tally, &key))
        tally++;
    if (tally == probe_page->tallies + ASSAY_PROBE_MAX_TALLIES)
        return;
    if (tally == end)
        probe_page->tallies[probe_page->tally_count++] = key;
    tally->count++;
    tally->costs += deviation->cost;
    tally->excess = fmax(tally->excess, deviation->excess);
}

static void describe_tensor(struct assay_probe_finding *finding, const char *lead,
                            const struct ggml_tensor *tensor)
{
    PROBE_APPEND(finding->nodes, "%s%s %s[%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 "]",
                 lead, ggml.get_name(tensor), probe_type_of(tensor->type).name, tensor->ne[0],
                 tensor->ne[1], tensor->ne[2], tensor->ne[3]);
}

/* The format is that of test-backend-ops, with the build's own numbers for operations. It has no
 * way to leave out an operand, so those after a gap are dropped. */
static void add_test_line(struct assay_probe_finding *finding, const struct ggml_tensor *node)
{
    char line[sizeof finding->test_lines] = "";
    size_t count = 0;
    while (count < ggml_layout.source_count && probe_sources(node)[count])
        count++;
    PROBE_APPEND(line, "%d %d", node->op, node->type);
    for (size_t d = 0; d < 4; d++)
        PROBE_APPEND(line, " %" PRId64, node->ne[d]);
    PROBE_APPEND(line, " %d", GGML_PARAMS);
    for (size_t i = 0; i < GGML_PARAMS; i++)
        PROBE_APPEND(line, " %" PRId32, node->params[i]);
    PROBE_APPEND(line, " %zu", count);
    for (size_t s = 0; s < count; s++) {
        const struct ggml_tensor *source = probe_sources(node)[s];
        PROBE_APPEND(line, " %d", source->type);
        for (size_t d = 0; d < 4; d++)
            PROBE_APPEND(line, " %" PRId64, source->ne[d]);
        for (size_t d = 0; d < 4; d++)
            PROBE_APPEND(line, " %zu", source->nb[d]);
    }
    if (strlen(finding->test_lines) + strlen(line) + sizeof " -\n" <= sizeof finding->test_lines)
        PROBE_APPEND(finding->test_lines, "%s -\n", line);
}

void probe_describe(struct assay_probe_finding *finding, const struct probe_split *split,
                    struct probe_range range)
{
    probe_set_place(&finding->site, split, range);
    probe_name_operations(&finding->site, split, range);
    for (size_t i = probe_next_node(split, range.first); i < range.end;
         i = probe_next_node(split, i + 1)) {
        const struct ggml_tensor *node = split->nodes[i];
        describe_tensor(finding, "", node);
        PROBE_APPEND(finding->nodes, " = %s(", ggml.op_desc(node));
        for (size_t s = 0; s < ggml_layout.source_count; s++)
            if (probe_sources(node)[s])
                describe_tensor(finding, s ? ", " : "", probe_sources(node)[s]);
        PROBE_APPEND(finding->nodes, ")\n");
        add_test_line(finding, node);
    }
}

static void add_finding(const struct assay_probe_finding *finding)
{
    if (probe_page->finding_count < ASSAY_PROBE_MAX_FINDINGS)
        probe_page->findings[probe_page->finding_count++] = *finding;
}

void probe_report(struct probe_split *split, struct probe_range range,
                  const struct probe_memory *inputs, struct assay_probe_finding finding)
{
    probe_describe(&finding, split, range);
    /* A CUDA graph is replayed as one launch, which names no kernels. */
    if (strncmp(finding.site.backend, "CUDA", 4) == 0) {
        probe_upload_all(inputs);
        probe_run_afresh(split, range);
        finding.site.kernel_count = probe_page->site.kernel_count;
        memcpy(finding.site.kernels, probe_page->site.kernels, sizeof finding.site.kernels);
    }
    if (!probe_page->finding_count && probe_page->plan.task != ASSAY_PROBE_RERUN)
        probe_save(split, range, inputs);
    add_finding(&finding);
}

void probe_report_unplaced(const struct probe_split *split, size_t node,
                           struct assay_probe_finding finding)
{
    probe_set_place(&finding.site, split, probe_whole(split));
    finding.site.layer = probe_layer_of(split, node);
    PROBE_SET_TEXT(finding.site.tensor, ggml.get_name(split->nodes[node]));
    add_finding(&finding);
}
