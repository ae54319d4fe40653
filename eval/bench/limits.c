#include "eval/bench/limits.h"

#include <math.h>

#include "base/progress.h"
#include "base/random.h"
#include "kernels/area.h"

enum {
    NOISE_VALUES = 1 << 20,
    COPY_BYTES = 1 << 30,
    COPIES = 8,
};

/* A GPU's speed is limited by its power, and zeros draw less. */
static int fill_with_noise(struct assay_area *area, struct assay_backend *backend, size_t bytes,
                           float spread, struct assay_error *err)
{
    const struct assay_type *type = backend->matmul_input_type;
    const size_t step = assay_row_bytes(type, NOISE_VALUES);
    float *values = assay_alloc(2 * (size_t)NOISE_VALUES, sizeof *values, err);
    if (!values)
        return -1;
    uint64_t state = bytes;
    for (size_t i = 0; i < NOISE_VALUES; i++)
        values[i] = spread * assay_random_bell(&state);
    type->round(values + NOISE_VALUES, values, NOISE_VALUES);
    int status = assay_area_reserve(area, backend, bytes, err);
    for (size_t at = 0; at < bytes && status == 0; at += step)
        backend->upload(backend, (char *)area->data + at, values + NOISE_VALUES,
                        assay_min(step, bytes - at));
    free(values);
    return status;
}

/* `memory` is the result's, the input's and the weight's. */
static struct assay_op matmul_of(const struct assay_call *call, const struct assay_type *type,
                                 const struct assay_area memory[3])
{
    struct assay_op op = {.kind = ASSAY_OP_MATMUL,
                          .out = assay_view_of(type, call->rows, call->outputs),
                          .in = assay_view_of(type, call->rows, call->inputs),
                          .weight = assay_view_of(type, call->outputs, call->inputs),
                          .scale = 1};
    op.out.data = memory[0].data;
    op.in.data = memory[1].data;
    op.weight.data = memory[2].data;
    return op;
}

static int run_matmuls(const char **library, const struct assay_call *calls, size_t count,
                       const struct assay_area memory[3], struct assay_backend *backend,
                       struct assay_error *err)
{
    for (const struct assay_call *call = calls; call < calls + count; call++) {
        struct assay_op op = matmul_of(call, backend->matmul_input_type, memory);
        for (size_t i = 0; i < call->matmuls; i++) {
            *library = backend->library_matmul(backend, &op, err);
            if (!*library) {
                assay_note("the limit was not measured: %s", err->message);
                return 0;
            }
        }
    }
    return backend->finish(backend, err);
}

int assay_matmul_limit(double *seconds, const char **library, const struct assay_buffer *calls,
                       struct assay_backend *backend, struct assay_error *err)
{
    const struct assay_call *list = (const struct assay_call *)calls->data;
    const size_t count = calls->size / sizeof *list;
    struct assay_area memory[3] = {0};
    size_t bytes[3] = {0}, first = count;
    *library = NULL;
    *seconds = NAN;
    for (size_t i = 0; i < count; i++) {
        if (!list[i].matmuls)
            continue;
        const struct assay_op op = matmul_of(&list[i], backend->matmul_input_type, memory);
        bytes[0] = assay_max(bytes[0], op.out.rows * op.out.stride);
        bytes[1] = assay_max(bytes[1], op.in.rows * op.in.stride);
        bytes[2] = assay_max(bytes[2], op.weight.rows * op.weight.stride);
        first = assay_min(first, i);
    }
    int status = -1;
    for (size_t i = 0; i < 3; i++)
        if (fill_with_noise(&memory[i], backend, bytes[i], i == 2 ? 0.02f : 1, err) != 0)
            goto done;
    /* The first matmul starts the library, and is not timed. */
    if (backend->library_matmul &&
        run_matmuls(library, list + first, first < count, memory, backend, err) != 0)
        goto done;
    if (*library) {
        const double started = assay_now();
        if (run_matmuls(library, list, count, memory, backend, err) != 0)
            goto done;
        *seconds = assay_now() - started;
    }
    status = 0;
done:
    for (size_t i = 0; i < 3; i++)
        assay_area_release(&memory[i], backend);
    return status;
}

int assay_copy_bandwidth(double *bandwidth, struct assay_backend *backend, struct assay_error *err)
{
    const size_t bytes =
        assay_min(COPY_BYTES, backend->memory_limit ? backend->memory_limit / 4 : COPY_BYTES / 4);
    struct assay_area area = {0};
    if (assay_area_reserve(&area, backend, 2 * bytes, err) != 0)
        return -1;
    backend->fill(backend, area.data, 0x5a, area.bytes);
    int status = backend->finish(backend, err);
    *bandwidth = 0;
    for (size_t round = 0; round < 3 && status == 0; round++) {
        double started = assay_now();
        for (size_t i = 0; i < COPIES; i++)
            backend->copy(backend, (char *)area.data + bytes, area.data, bytes);
        status = backend->finish(backend, err);
        *bandwidth = fmax(*bandwidth, 2.0 * COPIES * (double)bytes / (assay_now() - started));
    }
    assay_area_release(&area, backend);
    return status;
}

double assay_bytes_per_token(const struct assay_model *model)
{
    double bytes = 0;
    for (size_t i = 0; i < assay_stage_count(model); i++)
        for (enum assay_role role = 0; role < ASSAY_ROLE_LIMIT; role++) {
            const struct assay_tensor *tensor = assay_stage_at(model, i)->weights[role];
            if (!tensor || assay_roles[role].form == ASSAY_LOOKUP)
                continue;
            const size_t used = assay_experts_used(model, role);
            bytes += (double)(used ? tensor->bytes / tensor->ne[2] * used : tensor->bytes);
        }
    return bytes;
}
