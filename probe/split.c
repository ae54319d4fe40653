#include "probe/split.h"

#include <string.h>

#include "probe/support.h"
#include "probe/weights.h"

/* A node's reading of a tensor, or its making of a root. They are sorted by root. */
struct probe_use {
    const struct ggml_tensor *root;
    struct ggml_tensor *tensor; /* that is read; NULL where the root is made */
    size_t node;
};

static void add_use(struct probe_split *split, const struct ggml_tensor *root,
                    struct ggml_tensor *tensor, size_t node)
{
    split->uses = probe_grow(split->uses, split->use_count, sizeof *split->uses);
    split->uses[split->use_count++] = (struct probe_use){root, tensor, node};
}

static int by_root(const void *a, const void *b)
{
    const struct probe_use *x = a, *y = b;
    if (x->root != y->root)
        return (uintptr_t)x->root < (uintptr_t)y->root ? -1 : 1;
    return (x->node > y->node) - (x->node < y->node);
}

static bool has_feature(void *backend, const char *name)
{
    struct feature {
        const char *name, *value;
    };
    const struct feature *(*list)(void *registry) =
        (const struct feature *(*)(void *))probe_backend_function(backend,
                                                                  "ggml_backend_get_features");
    if (!list)
        return false;
    const struct feature *feature =
        list(ggml.backend_dev_backend_reg(ggml.backend_get_device(backend)));
    while (feature && feature->name && strcmp(feature->name, name) != 0)
        feature++;
    return feature && feature->name;
}

void probe_split_open(struct probe_split *split, struct ggml_tensor *const *read_later,
                      size_t count)
{
    split->nodes = split->graph->nodes;
    split->count = (size_t)split->graph->node_count;
    split->arithmetic = probe_arithmetic_of(ggml.backend_name(split->backend));
    split->arithmetic.has_fp4 = has_feature(split->backend, "BLACKWELL_NATIVE_FP4");
    for (size_t i = probe_next_node(split, 0); i < split->count;
         i = probe_next_node(split, i + 1)) {
        struct ggml_tensor *node = split->nodes[i], **sources = probe_sources(node);
        if (probe_root(node) == node)
            add_use(split, node, NULL, i);
        for (size_t s = 0; s < ggml_layout.source_count; s++)
            if (sources[s] && sources[s] != node && !probe_is_empty(sources[s]))
                add_use(split, probe_root(sources[s]), sources[s], i);
    }
    for (size_t i = 0; i < count; i++)
        add_use(split, probe_root(read_later[i]), read_later[i], split->count);
    if (split->use_count)
        qsort(split->uses, split->use_count, sizeof *split->uses, by_root);
    ggml.backend_synchronize(split->backend);
}

void probe_split_close(struct probe_split *split)
{
    free(split->uses);
}

/* The uses of `root`, as indices. */
static struct probe_range uses_of(const struct probe_split *split, const struct ggml_tensor *root)
{
    size_t low = 0;
    for (size_t high = split->use_count; low < high;) {
        const size_t middle = (low + high) / 2;
        if ((uintptr_t)split->uses[middle].root < (uintptr_t)root)
            low = middle + 1;
        else
            high = middle;
    }
    size_t end = low;
    while (end < split->use_count && split->uses[end].root == root)
        end++;
    return (struct probe_range){low, end};
}

size_t probe_next_node(const struct probe_split *split, size_t from)
{
    while (from < split->count && !probe_computes(split->nodes[from]))
        from++;
    return from;
}

size_t probe_count_nodes(const struct probe_split *split, struct probe_range range)
{
    size_t count = 0;
    for (size_t i = range.first; i < range.end; i++)
        count += probe_computes(split->nodes[i]);
    return count;
}

size_t probe_group_end(const struct probe_split *split, size_t first)
{
    size_t at = probe_next_node(split, first);
    if (at == split->count)
        return at;
    const struct ggml_tensor *lead = split->nodes[at];
    while ((at = probe_next_node(split, at + 1)) < split->count) {
        const struct ggml_tensor *node = split->nodes[at];
        const bool shares_input = probe_is_matmul(lead) && node->op == lead->op &&
                                  probe_sources(node)[1] == probe_sources(lead)[1];
        if (probe_is_matmul_or_attention(node) && !shares_input)
            break;
    }
    return at;
}

static bool is_made_in(const struct probe_split *split, struct probe_range range,
                       const struct ggml_tensor *root)
{
    const struct probe_range uses = uses_of(split, root);
    const struct probe_use *first = uses.first < uses.end ? &split->uses[uses.first] : NULL;
    return first && !first->tensor && first->node >= range.first && first->node < range.end;
}

struct probe_memory probe_download_inputs(const struct probe_split *split, struct probe_range range,
                                          bool for_reference)
{
    struct probe_memory inputs = {0};
    for (size_t i = probe_next_node(split, range.first); i < range.end;
         i = probe_next_node(split, i + 1))
        for (size_t s = 0; s <= ggml_layout.source_count; s++) {
            const struct ggml_tensor *tensor =
                s < ggml_layout.source_count ? probe_sources(split->nodes[i])[s] : split->nodes[i];
            struct ggml_tensor *root =
                tensor && !probe_is_empty(tensor) ? probe_root(tensor) : NULL;
            if (!root || !root->buffer || is_made_in(split, range, root) ||
                probe_find_copy(&inputs, root))
                continue;
            if (!probe_is_weight(root) ||
                (for_reference && !probe_weight_data(root) && probe_can_download(root)))
                probe_keep(&inputs, root, probe_download(root));
        }
    return inputs;
}

struct probe_memory probe_list_outputs(const struct probe_split *split, struct probe_range range)
{
    struct probe_memory outputs = {0};
    for (size_t i = probe_next_node(split, range.first); i < range.end;
         i = probe_next_node(split, i + 1)) {
        struct ggml_tensor *node = split->nodes[i];
        const struct ggml_tensor *root = probe_root(node);
        const struct probe_range uses = uses_of(split, root);
        const bool is_cache = probe_is_op(root, "NONE");
        bool is_read = false;
        for (size_t u = uses.first; u < uses.end && !is_cache; u++) {
            const struct probe_use *use = &split->uses[u];
            is_read |= use->tensor && use->node > i;
            if (use->tensor && use->node >= range.end)
                probe_keep(&outputs, use->tensor, NULL)->node = i;
        }
        if (!is_read || node->flags & GGML_OUTPUT_FLAG)
            probe_keep(&outputs, node, NULL)->node = i;
    }
    return outputs;
}

struct probe_memory probe_download_outputs(const struct probe_split *split,
                                           struct probe_range range)
{
    struct probe_memory outputs = probe_list_outputs(split, range);
    for (size_t i = 0; i < outputs.count; i++)
        outputs.copies[i].data = probe_download(outputs.copies[i].tensor);
    return outputs;
}
