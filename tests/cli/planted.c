/* Preloaded into a real llama.cpp build, it plants a fault in whichever back end runs a node:
 *
 *   PLANT_OP=NAME       in this operation...
 *   PLANT_AT=TEXT       ...where the name of the node or of one of its operands contains this
 *   PLANT_TOKENS=N      only in evaluations of N tokens
 *   PLANT_BY=X          how large it is (0.1)
 *   PLANT_AS=noise      each value is off by X, up or down
 *           =row        one row is
 *           =race       one row is, in 1 run of 5
 *           =order      one row is, by another amount in each run
 *           =fused      as noise, but only if an earlier node runs in the same call
 *           =uncut      as noise, but only if the call has the whole graph
 *           =zeros      every byte is 0, whatever the type
 *           =nan, crash, hang
 *           =setting    the node's first setting is X, for all to see: the graph itself is wrong
 *           =layout     tensors have another layout than any ggml's
 *           =slow-log   the thread that prints the log falls behind, as on a busy machine
 *
 * It shares no code with the probe, and knows the layout of the two builds that the tests use. */
#include <dlfcn.h>
#include <math.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    COMPUTE_SLOT = 13,
    MOST_BACKENDS = 8,
};

struct tensor {
    int type;
    void *buffer;
    int64_t ne[4];
    size_t nb[4];
    int op;
    int32_t params[16], flags;
    struct tensor *sources[10], *root;
    size_t offset;
    void *data;
    char name[64];
};

struct graph {
    int capacity, count, leaf_count;
    struct tensor **nodes;
    void *others[8];
    uint64_t uid;
};

typedef int compute_function(void *backend, struct graph *graph);

const char *ggml_op_name(int op);
size_t ggml_nbytes(const struct tensor *tensor);
void ggml_backend_synchronize(void *backend);
void ggml_backend_tensor_get(const struct tensor *tensor, void *out, size_t offset, size_t size);
void ggml_backend_tensor_set(struct tensor *tensor, const void *data, size_t offset, size_t size);
int ggml_backend_sched_get_n_backends(void *scheduler);
void *ggml_backend_sched_get_backend(void *scheduler, int index);

static struct {
    void *backend;
    compute_function *compute;
} backends[MOST_BACKENDS];
static size_t backend_count;
static long tokens;

static const char *setting(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value ? value : otherwise;
}

static bool is_planted(const char *kind)
{
    return strcmp(setting("PLANT_AS", "noise"), kind) == 0;
}

static bool is_target(const struct tensor *node)
{
    const char *text = setting("PLANT_AT", "");
    const long wanted = strtol(setting("PLANT_TOKENS", "0"), NULL, 10);
    bool is_named = strstr(node->name, text) != NULL;
    for (size_t i = 0; i < 10; i++)
        is_named |= node->sources[i] && strstr(node->sources[i]->name, text);
    return is_named && strcmp(ggml_op_name(node->op), setting("PLANT_OP", "")) == 0 &&
           ggml_nbytes(node) && (!wanted || !tokens || wanted == tokens);
}

static void spoil(struct tensor *node)
{
    static unsigned runs;
    const size_t bytes = ggml_nbytes(node), count = bytes / sizeof(float),
                 cols = (size_t)node->ne[0];
    const size_t row = count / cols / 2 * cols;
    const bool in_one_row = is_planted("row") || is_planted("race") || is_planted("order");
    float by = strtof(setting("PLANT_BY", "0.1"), NULL);
    if (is_planted("crash"))
        raise(SIGSEGV);
    while (is_planted("hang"))
        pause();
    runs++;
    by *= is_planted("order") ? (float)(runs % 3) : is_planted("race") ? (float)(runs % 5 == 0) : 1;

    float *values = malloc(bytes);
    ggml_backend_tensor_get(node, values, 0, bytes);
    for (size_t i = in_one_row ? row : 0; i < (in_one_row ? row + cols : count); i++)
        values[i] *= is_planted("nan") ? 1 : (i * 2654435761u >> 13 & 1) ? 1 + by : 1 - by;
    values[count / 3] = is_planted("nan") ? NAN : values[count / 3];
    if (is_planted("zeros"))
        memset(values, 0, bytes);
    ggml_backend_tensor_set(node, values, 0, bytes);
    free(values);
}

static int run_part(size_t which, const struct graph *graph, int first, int end)
{
    struct graph part = *graph;
    part.nodes += first;
    part.count = end - first;
    part.uid = 0;
    const int status = first < end ? backends[which].compute(backends[which].backend, &part) : 0;
    ggml_backend_synchronize(backends[which].backend);
    return status;
}

static int compute_with_fault(void *backend, struct graph *graph)
{
    size_t which = 0;
    int first = 0;
    while (backends[which].backend != backend)
        which++;
    for (int i = 0; i < graph->count; i++) {
        if (!is_target(graph->nodes[i]) || (is_planted("fused") && i == 0) ||
            (is_planted("uncut") && !graph->uid))
            continue;
        run_part(which, graph, first, i + 1);
        spoil(graph->nodes[i]);
        first = i + 1;
    }
    return first ? run_part(which, graph, first, graph->count)
                 : backends[which].compute(backend, graph);
}

static void *plant_in(void *backend)
{
    compute_function **slot = (compute_function **)backend + COMPUTE_SLOT;
    size_t which = 0;
    while (which < backend_count && backends[which].backend != backend)
        which++;
    if (backend && *slot != compute_with_fault && which < MOST_BACKENDS) {
        backends[which].backend = backend;
        backends[which].compute = *slot;
        backend_count += which == backend_count;
        *slot = compute_with_fault;
    }
    return backend;
}

int ggml_backend_sched_graph_compute_async(void *scheduler, struct graph *graph)
{
    tokens = 0;
    for (int i = 0; i < graph->count; i++) {
        struct tensor *node = graph->nodes[i];
        const float value = strtof(setting("PLANT_BY", "0"), NULL);
        if (!tokens && strcmp(ggml_op_name(node->op), "GET_ROWS") == 0)
            tokens = node->ne[1];
        if (is_planted("setting") && is_target(node))
            memcpy(node->params, &value, sizeof value);
    }
    for (int i = 0; !is_planted("setting") && i < ggml_backend_sched_get_n_backends(scheduler); i++)
        plant_in(ggml_backend_sched_get_backend(scheduler, i));
    return ((compute_function *)dlsym(RTLD_NEXT, __func__))(scheduler, graph);
}

/* A saved graph runs without a scheduler, on a back end that is found by its name. */
void *ggml_backend_dev_init(void *device, const char *params)
{
    void *backend = ((void *(*)(void *, const char *))dlsym(RTLD_NEXT, __func__))(device, params);
    return getenv("PLANT_IN_RERUN") && !backend_count ? plant_in(backend) : backend;
}

/* Only the probe looks at a view so early. */
struct tensor *ggml_view_1d(void *context, struct tensor *root, int64_t count, size_t offset)
{
    struct tensor *view = ((struct tensor * (*)(void *, struct tensor *, int64_t, size_t))
                               dlsym(RTLD_NEXT, __func__))(context, root, count, offset);
    view->params[0] += is_planted("layout") && root->ne[3] == 11;
    return view;
}

int fflush(FILE *stream)
{
    if (is_planted("slow-log") && gettid() != getpid())
        usleep(50000);
    return ((int (*)(FILE *))dlsym(RTLD_NEXT, __func__))(stream);
}
