#include "probe/site.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "probe/support.h"

/* The number after `prefix` in `name`, or -1. */
static long number_after(const char *name, const char *prefix)
{
    for (const char *at = name; (at = strstr(at, prefix)); at++)
        if (isdigit((unsigned char)at[strlen(prefix)]))
            return strtol(at + strlen(prefix), NULL, 10);
    return -1;
}

/* llama.cpp names a node "attn_norm-3", a weight "blk.3.attn_q.weight" and a cache "cache_k_l3". A
 * node that it has not named is in the layer of the one before, or else of its operands. */
long probe_layer_of(const struct probe_split *split, size_t index)
{
    for (size_t i = index + 1; i-- > 0;) {
        const struct ggml_tensor *node = split->nodes[i];
        const char *name = ggml.get_name(node);
        long layer = number_after(name, "-");
        for (size_t s = 0; layer < 0 && s < ggml_layout.source_count; s++) {
            const struct ggml_tensor *source = probe_sources(node)[s];
            const char *operand = source ? ggml.get_name(probe_root(source)) : "";
            layer = number_after(operand, strstr(operand, "cache_") ? "_l" : "blk.");
        }
        if (layer >= 0 || (probe_computes(node) && isalpha((unsigned char)name[0]) &&
                           strncmp(name, "node_", 5) != 0))
            return layer;
    }
    const struct ggml_tensor *operand = probe_sources(split->nodes[index])[0];
    return operand ? number_after(ggml.get_name(operand), "-") : -1;
}

void probe_set_place(struct assay_probe_site *site, const struct probe_split *split,
                     struct probe_range range)
{
    site->place = (struct assay_probe_place){split->tokens, split->number, range.first, range.end};
    site->layer = -1;
    site->op[0] = site->tensor[0] = site->fusion[0] = '\0';
    site->kernel_count = 0;
    PROBE_SET_TEXT(site->backend, ggml.backend_name(split->backend));
}

void probe_name_operations(struct assay_probe_site *site, const struct probe_split *split,
                           struct probe_range range)
{
    size_t lead = probe_next_node(split, range.first), count = 0;
    if (lead >= range.end)
        return;
    for (size_t i = lead; i < range.end; i = probe_next_node(split, i + 1)) {
        PROBE_APPEND(site->fusion, "%s%s", count++ ? "+" : "", ggml.op_name(split->nodes[i]->op));
        if (probe_is_matmul_or_attention(split->nodes[i]) &&
            !probe_is_matmul_or_attention(split->nodes[lead]))
            lead = i;
    }
    if (count == 1)
        site->fusion[0] = '\0';
    site->layer = probe_layer_of(split, lead);
    PROBE_SET_TEXT(site->op, ggml.op_name(split->nodes[lead]->op));
    PROBE_SET_TEXT(site->tensor, ggml.get_name(split->nodes[lead]));
}

void probe_mark(const struct probe_split *split, struct probe_range range,
                enum assay_probe_activity activity)
{
    probe_set_place(&probe_page->site, split, range);
    if (activity == ASSAY_IN_RANGE)
        probe_name_operations(&probe_page->site, split, range);
    probe_page->activity = activity;
    probe_page->heartbeat++;
}
