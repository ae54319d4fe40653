#include "eval/check/llama_cpp/saved_graph.h"

#include <string.h>

#include "base/packet.h"
#include "gguf/types.h"
#include "probe/saved_format.h"

enum {
    MOST_TENSORS = 1024,
    MOST_TYPES = 256,
};

static const struct assay_packet_kind kind = {"assay-gr", 1, "a saved graph", (size_t)64 << 30};

int assay_saved_graph_write(const char *path, const struct assay_buffer *graph,
                            struct assay_error *err)
{
    return assay_packet_write(path, &kind, graph, err);
}

#define IS_ENDED(array) (memchr(array, '\0', sizeof(array)) != NULL)

/* Whether its shape and strides span just the bytes that it says. */
static bool has_its_size(const struct assay_saved_tensor *tensor)
{
    const uint64_t most = (uint64_t)1 << 36;
    uint64_t bytes = tensor->block_bytes, elements = 1;
    bool is_empty = false;
    if (!tensor->block_weights || !tensor->block_bytes || tensor->ne[0] % tensor->block_weights)
        return false;
    for (size_t d = 0; d < 4; d++) {
        const uint64_t count = (uint64_t)tensor->ne[d] / (d ? 1 : tensor->block_weights);
        uint64_t span;
        if ((uint64_t)tensor->ne[d] > most ||
            __builtin_mul_overflow(count ? count - 1 : 0, tensor->nb[d], &span) || span > most ||
            __builtin_mul_overflow(elements, (uint64_t)tensor->ne[d], &elements) || elements > most)
            return false;
        bytes += span;
        is_empty |= count == 0;
    }
    return is_empty || bytes == tensor->bytes;
}

static bool is_earlier(int32_t index, size_t own)
{
    return index >= -1 && index < (int32_t)own;
}

static const char *tensor_problem(const struct assay_saved_tensor *all, size_t index, size_t size)
{
    const struct assay_saved_tensor *tensor = &all[index];
    const struct assay_type *type = assay_type_by_id(tensor->type_id);
    if (!IS_ENDED(tensor->name) || !IS_ENDED(tensor->op) || !IS_ENDED(tensor->variant) ||
        !IS_ENDED(tensor->type) || !IS_ENDED(tensor->buffer_type))
        return "a name has no end";
    if (strstr(tensor->op, "CUSTOM")) /* whose settings hold the address of a function */
        return "it has an operation that is a program's own";
    if ((!type && tensor->type_id >= MOST_TYPES) || !has_its_size(tensor))
        return "a tensor's type, shape and size disagree";
    for (size_t s = 0; s < ASSAY_SAVED_SOURCES; s++)
        if (!is_earlier(tensor->sources[s], index))
            return "an operand is missing";
    if (!is_earlier(tensor->root, index))
        return "a view's root is missing";
    const struct assay_saved_tensor *root = tensor->root >= 0 ? &all[tensor->root] : NULL;
    if (root && (root->root >= 0 || tensor->data_offset || tensor->view_offset > root->bytes ||
                 tensor->bytes > root->bytes - tensor->view_offset))
        return "a view lies outside its root";
    if (tensor->data_offset % ASSAY_SAVED_ALIGNMENT ||
        (tensor->flags & ASSAY_SAVED_WEIGHT && !tensor->data_offset) ||
        (tensor->data_offset &&
         (tensor->data_offset > size || tensor->bytes > size - tensor->data_offset)))
        return "a tensor's data is missing";
    return NULL;
}

const char *assay_saved_graph_problem(const struct assay_buffer *graph)
{
    const struct assay_saved_header *header = (const struct assay_saved_header *)graph->data;
    if (graph->size < sizeof *header || !IS_ENDED(header->backend) ||
        header->tensor_count > MOST_TENSORS ||
        graph->size < sizeof *header + header->tensor_count * sizeof(struct assay_saved_tensor))
        return "its header is damaged";
    const struct assay_saved_tensor *tensors = (const struct assay_saved_tensor *)(header + 1);
    bool has_node = false;
    for (size_t i = 0; i < header->tensor_count; i++) {
        const char *problem = tensor_problem(tensors, i, graph->size);
        if (problem)
            return problem;
        has_node |= tensors[i].flags & ASSAY_SAVED_NODE;
    }
    return has_node ? NULL : "it has no operation";
}

int assay_saved_graph_read(struct assay_buffer *graph, const char *path, struct assay_error *err)
{
    if (assay_packet_read(graph, path, &kind, err) != 0)
        return -1;
    const char *problem = assay_saved_graph_problem(graph);
    if (problem)
        return assay_fail(err, "%s cannot be replayed: %s", path, problem);
    return 0;
}
