#include "probe/rerun.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "probe/cupti.h"
#include "probe/inspect.h"
#include "probe/report.h"
#include "probe/run.h"
#include "probe/saved_format.h"
#include "probe/support.h"
#include "probe/weights.h"

enum {
    MOST_OPS = 256,
    CONTEXT_BYTES = 1 << 22, /* for the structures of as many tensors as a saved graph may have */
};

struct job {
    char *file;
    const struct assay_saved_tensor *records;
    struct ggml_tensor **tensors;
    size_t count;
    void *backend;
};

/* ggml does not say how many operations there are. GLU has come after all that a model uses ever
 * since it was added, and before that OPT_STEP_ADAMW was the last. */
static int find_op(const char *name)
{
    const char *last = ggml_layout.graph_bytes > 80 ? "GLU" : "OPT_STEP_ADAMW";
    for (int op = 0; op < MOST_OPS; op++) {
        if (strcmp(ggml.op_name(op), name) == 0)
            return op;
        if (strcmp(ggml.op_name(op), last) == 0)
            break;
    }
    probe_give_up("this build has no operation %s", name);
}

static int find_type(const struct assay_saved_tensor *record)
{
    const struct probe_type type = probe_type_of((int)record->type_id);
    if (strcmp(type.name, record->type) != 0 || type.block_weights != record->block_weights ||
        type.block_bytes != record->block_bytes)
        probe_give_up("this build has no type %s", record->type);
    return (int)record->type_id;
}

static struct ggml_tensor *make_tensor(const struct job *job, void *context,
                                       const struct assay_saved_tensor *record)
{
    struct ggml_tensor *tensor = ggml.new_tensor_4d(context, find_type(record), record->ne[0],
                                                    record->ne[1], record->ne[2], record->ne[3]);
    ggml.set_name(tensor, record->name);
    memcpy(tensor->nb, record->nb, sizeof tensor->nb);
    if (record->root >= 0)
        *probe_storage(tensor) =
            (struct ggml_storage){job->tensors[record->root], record->view_offset, NULL};
    if (!(record->flags & ASSAY_SAVED_NODE))
        return tensor;

    tensor->op = find_op(record->op);
    memcpy(tensor->params, record->params, sizeof tensor->params);
    for (size_t s = 0; s < ASSAY_SAVED_SOURCES; s++) {
        if (record->sources[s] >= 0 && s >= ggml_layout.source_count)
            probe_give_up("this build's %s takes fewer operands", record->op);
        if (record->sources[s] >= 0)
            probe_sources(tensor)[s] = job->tensors[record->sources[s]];
    }
    if (probe_is_op(tensor, "CPY") && !probe_sources(tensor)[1])
        probe_sources(tensor)[1] = tensor;
    if (strcmp(ggml.op_desc(tensor), record->variant) != 0)
        probe_give_up("this build numbers %s differently", record->variant);
    return tensor;
}

/* The kind of buffer that it had, such as the CPU's for repacked weights, if the device
 * has that. */
static void *buffer_type_for(void *backend, const char *name)
{
    void **(*list)(void *device) =
        (void **(*)(void *))probe_backend_function(backend, "ggml_backend_dev_get_extra_bufts");
    void **types = NULL;
    if (list)
        types = list(ggml.backend_get_device(backend));
    for (void **type = types; type && *type; type++)
        if (strcmp(ggml.backend_buft_name(*type), name) == 0)
            return *type;
    return ggml.backend_get_default_buffer_type(backend);
}

static void *allocate(void *context, void *buffer_type)
{
    void *buffer = ggml.backend_alloc_ctx_tensors_from_buft(context, buffer_type);
    if (!buffer)
        probe_give_up("the device has no room for the saved graph");
    return buffer;
}

static void make_tensors(struct job *job, void *context)
{
    for (size_t i = 0; i < job->count; i++) {
        const struct assay_saved_tensor *record = &job->records[i];
        if (!(record->flags & ASSAY_SAVED_WEIGHT)) {
            job->tensors[i] = make_tensor(job, context, record);
            continue;
        }
        void *own = ggml.init((struct ggml_init_params){2 * ggml.tensor_overhead(), NULL, true});
        job->tensors[i] = make_tensor(job, own, record);
        ggml.backend_buffer_set_usage(
            allocate(own, buffer_type_for(job->backend, record->buffer_type)), GGML_WEIGHTS_USAGE);
        probe_add_weight(job->tensors[i], job->file + record->data_offset);
    }
    allocate(context, ggml.backend_get_default_buffer_type(job->backend));
    for (size_t i = 0; i < job->count; i++)
        if (job->records[i].data_offset)
            ggml.backend_tensor_set(job->tensors[i], job->file + job->records[i].data_offset, 0,
                                    job->records[i].bytes);
}

/* An output's flag keeps a fusion from dropping it. A fused router writes only the view of its
 * sort. */
static size_t mark_outputs(struct ggml_tensor **outputs, const struct job *job)
{
    size_t count = 0;
    for (size_t i = 0; i < job->count; i++) {
        if (!(job->records[i].flags & ASSAY_SAVED_OUTPUT))
            continue;
        struct ggml_tensor *tensor = job->tensors[i];
        outputs[count++] = tensor;
        ggml.set_output(tensor);
        if (!(job->records[i].flags & ASSAY_SAVED_NODE) &&
            !probe_is_op(probe_root(tensor), "ARGSORT"))
            ggml.set_output(probe_root(tensor));
    }
    return count;
}

static void *open_backend(const char *name)
{
    void *backend = ggml.backend_init_by_name(name, NULL);
    if (!backend)
        probe_give_up("this build has no device %s", name);
    void (*set_threads)(void *, int) =
        (void (*)(void *, int))probe_backend_function(backend, "ggml_backend_set_n_threads");
    if (set_threads)
        set_threads(backend, (int)probe_page->plan.threads);
    if (strncmp(name, "CUDA", 4) == 0)
        probe_start_cupti();
    return backend;
}

void probe_rerun(void)
{
    const size_t size = (size_t)lseek(ASSAY_PROBE_DATA_FD, 0, SEEK_END);
    char *file = mmap(NULL, size, PROT_READ, MAP_SHARED, ASSAY_PROBE_DATA_FD, 0);
    if (file == MAP_FAILED)
        probe_give_up("it cannot read the saved graph");
    const struct assay_saved_header *header = (const struct assay_saved_header *)file;
    struct job job = {.file = file,
                      .records = (const struct assay_saved_tensor *)(header + 1),
                      .tensors = probe_alloc(2 * header->tensor_count, sizeof(void *)),
                      .count = header->tensor_count,
                      .backend = open_backend(probe_page->plan.device)};
    void *context = ggml.init((struct ggml_init_params){CONTEXT_BYTES, NULL, true});
    make_tensors(&job, context);

    struct probe_split split = {
        .backend = job.backend,
        .compute = ggml.backend_graph_compute_async,
        .graph = ggml.new_graph(context),
    };
    for (size_t i = 0; i < job.count; i++) {
        if (!(job.records[i].flags & ASSAY_SAVED_NODE))
            continue;
        ggml.build_forward_expand(split.graph, job.tensors[i]);
        if (probe_computes(job.tensors[i]) &&
            !ggml.backend_supports_op(job.backend, job.tensors[i]))
            probe_give_up("%s cannot run this %s in this build", probe_page->plan.device,
                          job.records[i].op);
    }
    /* CUDA's search for a router to fuse may look past the last node. */
    split.graph->nodes[split.graph->node_count] = job.tensors[0];
    struct ggml_tensor **outputs = job.tensors + job.count;
    probe_split_open(&split, outputs, mark_outputs(outputs, &job));
    probe_count_work(&split);
    /* A group at a time first, so that a crash is placed. */
    struct probe_memory inputs = probe_download_inputs(&split, probe_whole(&split), false);
    probe_run_groups(&split, probe_whole(&split));
    probe_upload_all(&inputs);
    probe_memory_free(&inputs);
    probe_inspect(&split);
    if (split.status)
        probe_give_up("the back end failed with its status %d", split.status);
    probe_page->evaluations++;
    probe_split_close(&split);
    free((void *)job.tensors);
}
