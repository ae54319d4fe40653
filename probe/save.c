#include "probe/save.h"

#include <string.h>
#include <unistd.h>

#include "probe/saved_format.h"
#include "probe/support.h"

struct job {
    const struct probe_split *split;
    struct probe_range range;
    const struct probe_memory *inputs;
    struct probe_memory listed; /* the tensors, in the order of their records */
    struct assay_saved_tensor *records;
    bool failed;
};

static struct assay_saved_tensor record_of(const struct ggml_tensor *tensor)
{
    const struct probe_type type = probe_type_of(tensor->type);
    struct assay_saved_tensor record = {.type_id = (uint32_t)tensor->type,
                                        .block_weights = (uint32_t)type.block_weights,
                                        .block_bytes = (uint32_t)type.block_bytes,
                                        .root = -1,
                                        .bytes = ggml.nbytes(tensor)};
    PROBE_SET_TEXT(record.name, ggml.get_name(tensor));
    PROBE_SET_TEXT(record.type, type.name);
    memcpy(record.ne, tensor->ne, sizeof record.ne);
    memcpy(record.nb, tensor->nb, sizeof record.nb);
    memset(record.sources, -1, sizeof record.sources);
    if (probe_root(tensor) == tensor && probe_is_weight(tensor)) {
        record.flags = ASSAY_SAVED_WEIGHT;
        PROBE_SET_TEXT(record.buffer_type, ggml.backend_buffer_name(tensor->buffer));
    }
    return record;
}

/* Lists it after all that it refers to, and returns its index. */
static int32_t list_tensor(struct job *job, struct ggml_tensor *tensor, bool is_node)
{
    const struct probe_copy *known = probe_find_copy(&job->listed, tensor);
    if (known)
        return (int32_t)(known - job->listed.copies);
    struct assay_saved_tensor record = record_of(tensor);
    if (probe_root(tensor) != tensor) {
        record.root = list_tensor(job, probe_root(tensor), false);
        record.view_offset = probe_storage(tensor)->offset;
    }
    if (is_node) {
        record.flags |= ASSAY_SAVED_NODE;
        PROBE_SET_TEXT(record.op, ggml.op_name(tensor->op));
        PROBE_SET_TEXT(record.variant, ggml.op_desc(tensor));
        memcpy(record.params, tensor->params, sizeof record.params);
        /* A cast is its own second source, which is left for the reader to restore. */
        for (size_t s = 0; s < ggml_layout.source_count; s++)
            if (probe_sources(tensor)[s] && probe_sources(tensor)[s] != tensor)
                record.sources[s] = list_tensor(job, probe_sources(tensor)[s], false);
    }
    job->records = probe_grow(job->records, job->listed.count, sizeof *job->records);
    job->records[job->listed.count] = record;
    probe_keep(&job->listed, tensor, NULL);
    return (int32_t)job->listed.count - 1;
}

static void write_at(struct job *job, const char *bytes, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size && !job->failed;) {
        const ssize_t written =
            pwrite(ASSAY_PROBE_DATA_FD, bytes + done, size - done, (off_t)(offset + done));
        job->failed = written <= 0;
        done += (size_t)written;
    }
}

/* The picks of the matmul that uses `root` as a stack of experts, if they are an input. */
static struct probe_tensor experts_picked(const struct job *job, const struct ggml_tensor *root)
{
    for (size_t i = job->range.first; i < job->range.end; i++) {
        const struct ggml_tensor *node = job->split->nodes[i];
        if (probe_is_op(node, "MUL_MAT_ID") && probe_sources(node)[0] == root)
            return probe_look_up(job->inputs, probe_sources(node)[2]);
    }
    return (struct probe_tensor){0};
}

/* Experts that no token uses are left as zeros. */
static void write_data(struct job *job, const struct ggml_tensor *root, const char *data,
                       uint64_t offset)
{
    const struct probe_tensor picks = experts_picked(job, root);
    if (!picks.data) {
        write_at(job, data, ggml.nbytes(root), offset);
        return;
    }
    bool *written = probe_alloc((size_t)root->ne[2], sizeof *written);
    for (size_t r = 0; r < probe_rows(&picks); r++)
        for (size_t i = 0; i < picks.ne[0]; i++) {
            const size_t expert =
                (size_t) * (const int32_t *)(probe_row(&picks, r) + i * picks.nb[0]);
            if (expert >= (size_t)root->ne[2] || written[expert])
                continue;
            write_at(job, data + expert * root->nb[2], root->nb[2], offset + expert * root->nb[2]);
            written[expert] = true;
        }
    free(written);
}

void probe_save(const struct probe_split *split, struct probe_range range,
                const struct probe_memory *inputs)
{
    struct job job = {.split = split, .range = range, .inputs = inputs};
    struct probe_memory outputs = probe_list_outputs(split, range);
    const size_t first = probe_next_node(split, range.first);
    job.records = probe_alloc(1, sizeof *job.records);
    for (size_t i = first; i < range.end; i++)
        if (probe_computes(split->nodes[i]) ||
            probe_is_op(split->nodes[i], "VIEW RESHAPE PERMUTE TRANSPOSE"))
            list_tensor(&job, split->nodes[i], true);
    for (size_t i = 0; i < outputs.count; i++) {
        const int32_t index = list_tensor(&job, outputs.copies[i].tensor, false);
        job.records[index].flags |= ASSAY_SAVED_OUTPUT;
    }

    struct assay_saved_header header = {.tensor_count = job.listed.count};
    PROBE_SET_TEXT(header.backend, ggml.backend_name(split->backend));
    uint64_t size = sizeof header + job.listed.count * sizeof *job.records;
    for (size_t i = 0; i < job.listed.count; i++) {
        const struct ggml_tensor *tensor = job.listed.copies[i].tensor;
        struct assay_saved_tensor *record = &job.records[i];
        const char *data = record->root < 0 ? probe_look_up(inputs, tensor).data : NULL;
        job.failed |= !data && record->flags & ASSAY_SAVED_WEIGHT;
        if (!data)
            continue;
        record->data_offset = assay_round_up(size, ASSAY_SAVED_ALIGNMENT);
        size = record->data_offset + record->bytes;
        write_data(&job, tensor, data, record->data_offset);
    }
    write_at(&job, (const char *)&header, sizeof header, 0);
    write_at(&job, (const char *)job.records, job.listed.count * sizeof *job.records,
             sizeof header);
    probe_page->has_saved = !job.failed && ftruncate(ASSAY_PROBE_DATA_FD, (off_t)size) == 0;
    probe_memory_free(&outputs);
    probe_memory_free(&job.listed);
    free(job.records);
}
