#include "eval/bench/profile.h"

#include "kernels/area.h"
#include "kernels/ops/info.h"

static void note_call(void *calls, struct assay_backend *backend, const struct assay_op *op)
{
    (void)backend;
    struct assay_call call = {.kernel = op->kernel,
                              .name = assay_ops[op->kind]->of_weights ? "" : op->name,
                              .matmuls = assay_ops[op->kind]->matmuls,
                              .rows = op->out.rows,
                              .outputs = op->out.cols,
                              .inputs = op->in.cols};
    assay_buffer_append(calls, &call, sizeof call);
}

int assay_list_calls(struct assay_buffer *calls, struct assay_backend *backend,
                     assay_workload *work, void *context, struct assay_error *err)
{
    calls->size = 0;
    backend->observer = calls;
    backend->observe_after = note_call;
    int status = work(context, err);
    backend->observe_after = NULL;
    if (status != 0)
        return -1;
    return assay_buffer_check(calls, err);
}

/* `times` gets two for each of the `count` operations. */
static int time_calls(uint64_t *times, size_t count, struct assay_backend *backend,
                      assay_workload *work, void *context, struct assay_error *err)
{
    struct assay_area ticks = {0}, memory = {0};
    int status = -1;
    if (assay_area_reserve(&ticks, backend, 2 * count * sizeof *times, err) != 0)
        goto done;
    struct assay_stopwatch stopwatch = {0, 2 * count, ticks.data};
    if (assay_area_fill(&memory, backend, &stopwatch, sizeof stopwatch, err) != 0)
        goto done;
    backend->stopwatch = memory.data;
    if (work(context, err) != 0 ||
        backend->download(backend, &stopwatch, memory.data, sizeof stopwatch, err) != 0 ||
        backend->download(backend, times, ticks.data, ticks.bytes, err) != 0)
        goto done;
    assert(stopwatch.count == stopwatch.capacity);
    status = 0;
done:
    backend->stopwatch = NULL;
    assay_area_release(&memory, backend);
    assay_area_release(&ticks, backend);
    return status;
}

struct tally {
    const struct assay_call *first;
    size_t calls;
    double seconds;
};

static int slowest_first(const void *left, const void *right)
{
    const struct tally *a = left, *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

static int summarize(json_t *result, struct tally *tallies, const struct assay_call *calls,
                     const uint64_t *times, size_t count, struct assay_error *err)
{
    size_t kinds = 0;
    double matmuls = 0;
    for (size_t i = 0; i < count; i++) {
        struct tally *tally = tallies;
        while (tally->first && (tally->first->kernel != calls[i].kernel ||
                                strcmp(tally->first->name, calls[i].name) != 0))
            tally++;
        double seconds = (double)(times[2 * i + 1] - times[2 * i]) * 1e-9;
        kinds += !tally->first;
        *tally = (struct tally){&calls[i], tally->calls + 1, tally->seconds + seconds};
        matmuls += calls[i].matmuls ? seconds : 0;
    }
    qsort(tallies, kinds, sizeof *tallies, slowest_first);
    json_t *operations = json_array();
    int status = json_object_set_new(result, "operations", operations) |
                 json_object_set_new(result, "product_seconds", json_real(matmuls));
    for (const struct tally *t = tallies; t < tallies + kinds && status == 0; t++)
        status = json_array_append_new(
            operations, json_pack("{ss ss ss sI sf}", "op", assay_ops[t->first->kernel->kind]->name,
                                  "name", t->first->name, "kernel", t->first->kernel->name, "calls",
                                  (json_int_t)t->calls, "seconds", t->seconds));
    if (status != 0)
        return assay_fail_machine(err, "out of memory");
    return 0;
}

int assay_profile(json_t *result, const struct assay_buffer *calls, struct assay_backend *backend,
                  assay_workload *work, void *context, struct assay_error *err)
{
    size_t count = calls->size / sizeof(struct assay_call);
    uint64_t *times = assay_alloc(2 * count, sizeof *times, err);
    struct tally *tallies = assay_alloc(count, sizeof *tallies, err);
    int status = -1;
    if (times && tallies && time_calls(times, count, backend, work, context, err) == 0)
        status =
            summarize(result, tallies, (const struct assay_call *)calls->data, times, count, err);
    free(tallies);
    free(times);
    return status;
}
