/* The capture of a CUDA graph, in which independent operations may share a launch. That saves a
 * decoding step much waiting, and changes no result. */
#include "kernels/cuda/internal.h"

static void launch_all(struct assay_backend *backend, struct assay_capture *capture)
{
    for (; capture->at < capture->count; capture->at++)
        if (!capture->launched[capture->at])
            assay_launch(backend, &capture->ops[capture->at]);
}

void *assay_capture_graph_cuda(struct assay_backend *backend, const struct assay_op *ops,
                               size_t count)
{
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    const char *doing = "the capture of a graph";
    cudaGraph_t graph = NULL;
    cudaGraphExec_t ready = NULL;
    cuda->capture = (struct assay_capture){ops, count, 0, calloc(count, sizeof(bool))};
    if (!cuda->capture.launched) {
        assay_cuda_fail(cuda, doing, "out of memory");
    } else if (assay_cuda_ok(cuda,
                             cudaStreamBeginCapture(cuda->stream, cudaStreamCaptureModeRelaxed),
                             doing)) {
        launch_all(backend, &cuda->capture);
        if (assay_cuda_ok(cuda, cudaStreamEndCapture(cuda->stream, &graph), doing))
            assay_cuda_ok(cuda, cudaGraphInstantiateWithFlags(&ready, graph, 0), doing);
    }
    if (graph)
        cudaGraphDestroy(graph);
    free(cuda->capture.launched);
    cuda->capture = (struct assay_capture){0};
    return ready;
}

static bool overlap(const struct assay_view *a, const struct assay_view *b)
{
    const uintptr_t a_start = (uintptr_t)a->data, b_start = (uintptr_t)b->data;
    return a_start < b_start + b->rows * b->stride && b_start < a_start + a->rows * a->stride;
}

static bool is_independent(const struct assay_op *op, const struct assay_op *first)
{
    for (const struct assay_op *earlier = first; earlier < op; earlier++)
        if (overlap(&op->in, &earlier->out) || overlap(&op->out, &earlier->in) ||
            overlap(&op->out, &earlier->out))
            return false;
    return true;
}

/* It looks past a check's digests, so that a check runs the launches that it is to judge. A profile
 * needs each operation alone. */
struct assay_siblings assay_take_siblings(struct assay_backend *backend, const struct assay_op *op,
                                          bool (*alike)(const struct assay_op *,
                                                        const struct assay_op *))
{
    const struct assay_capture *capture = &((struct assay_cuda *)backend)->capture;
    struct assay_siblings siblings = {{op}, 1};
    for (size_t i = capture->at + 1;
         i < capture->count && siblings.count < ASSAY_MOST_SIBLINGS && !backend->stopwatch; i++) {
        const struct assay_op *next = &capture->ops[i];
        if (next->kind == ASSAY_OP_DIGEST)
            continue;
        if (next->kernel != op->kernel || !alike(op, next) ||
            !is_independent(next, &capture->ops[capture->at]))
            break;
        siblings.ops[siblings.count++] = next;
        capture->launched[i] = true;
    }
    return siblings;
}
