#include "quantize/distil/resident.h"

#include "quantize/gptq/matrix.h"

struct assay_resident {
    const struct assay_source *untuned, *tuned;
    const struct assay_factors *factors;
    struct assay_pool_thread *main_thread;
    struct assay_area values, gradients; /* of the factors */
    float *fetched;                      /* the gradients, on the host */
    struct assay_area tensors[];         /* untuned; each is uploaded when it is first wanted */
};

/* Only some rows of a table are ever loaded, unless it is the head too. */
size_t assay_resident_bytes(const struct assay_model *student, const struct assay_factors *factors)
{
    size_t bytes = 2 * factors->count * sizeof(float);
    for (size_t i = 0; i < student->source->tensor_count; i++)
        bytes += student->source->tensors[i].bytes;
    for (enum assay_role role = 0; role < ASSAY_ROLE_LIMIT; role++) {
        const struct assay_tensor *table = student->embedding.weights[role];
        if (table && (assay_is_token_table(role) || role == ASSAY_NGRAM_EMBD) &&
            table != student->head.weights[ASSAY_OUTPUT])
            bytes -= table->bytes;
    }
    return bytes;
}

struct assay_resident *assay_resident_open(const struct assay_source *untuned,
                                           const struct assay_model *student,
                                           const struct assay_factors *factors,
                                           struct assay_pool_thread *main_thread,
                                           struct assay_error *err)
{
    struct assay_resident *resident =
        assay_alloc(1, sizeof *resident + untuned->tensor_count * sizeof *resident->tensors, err);
    if (!resident)
        return NULL;
    *resident = (struct assay_resident){.untuned = untuned,
                                        .tuned = student->source,
                                        .factors = factors,
                                        .main_thread = main_thread,
                                        .fetched = assay_alloc(factors->count, sizeof(float), err)};
    if (!resident->fetched ||
        !assay_matrix_in(&resident->values, main_thread, 1, factors->count, err).data ||
        !assay_zeros_in(&resident->gradients, main_thread, 1, factors->count, err).data) {
        assay_resident_close(resident);
        return NULL;
    }
    assay_resident_update(resident);
    return resident;
}

void assay_resident_close(struct assay_resident *resident)
{
    if (!resident)
        return;
    struct assay_backend *backend = resident->main_thread->backend;
    for (size_t i = 0; i < resident->untuned->tensor_count; i++)
        assay_area_release(&resident->tensors[i], backend);
    assay_area_release(&resident->values, backend);
    assay_area_release(&resident->gradients, backend);
    free(resident->fetched);
    free(resident);
}

static int upload_tensor(struct assay_resident *resident, size_t index, struct assay_error *err)
{
    struct assay_backend *backend = resident->main_thread->backend;
    const struct assay_tensor *tensor = &resident->untuned->tensors[index];
    struct assay_area *area = &resident->tensors[index];
    if (assay_area_reserve(area, backend, tensor->bytes, err) != 0 ||
        assay_stream_rows(backend, area->data, resident->untuned,
                          &(struct assay_stored_rows){.tensor = tensor, .count = tensor->rows},
                          err) != 0)
        return -1;
    return backend->finish(backend, err);
}

/* Where the factors of a row start, in an area that has something for each factor. */
static float *row_in(const struct assay_area *area, const struct assay_resident *resident,
                     size_t index, size_t row)
{
    return (float *)area->data + resident->factors->starts[index] +
           row * assay_factors_in_row(resident->factors, resident->tuned, index);
}

static int supply(void *context, void *to, const struct assay_stored_rows *rows,
                  struct assay_error *err)
{
    struct assay_resident *resident = context;
    struct assay_backend *backend = resident->main_thread->backend;
    const struct assay_tensor *tensor = rows->tensor;
    const size_t index = (size_t)(tensor - resident->tuned->tensors);
    if (!resident->tensors[index].data && upload_tensor(resident, index, err) != 0)
        return -1;
    backend->copy(backend, to,
                  (char *)resident->tensors[index].data + rows->first * tensor->row_bytes,
                  rows->count * tensor->row_bytes);
    const struct assay_block_scaling job = assay_scaling_of(
        to, tensor->type, row_in(&resident->values, resident, index, rows->first),
        rows->count * assay_factors_in_row(resident->factors, resident->tuned, index));
    resident->main_thread->encoders->scale_blocks(backend, &job);
    return 0;
}

struct assay_supplier assay_resident_supplier(struct assay_resident *resident)
{
    return (struct assay_supplier){supply, resident};
}

void assay_resident_update(struct assay_resident *resident)
{
    struct assay_backend *backend = resident->main_thread->backend;
    backend->upload(backend, resident->values.data, resident->factors->values,
                    resident->factors->count * sizeof(float));
}

void assay_resident_add(struct assay_resident *resident, const struct assay_gradient *gradient,
                        struct assay_view dots, float share)
{
    float *sums = row_in(&resident->gradients, resident, gradient->index, gradient->first_row);
    assay_blend(resident->main_thread,
                (struct assay_blend){.out = assay_matrix_at(sums, dots.rows, dots.cols),
                                     .in = dots,
                                     .kept = 1,
                                     .scale = share});
}

int assay_resident_collect(float *gradients, struct assay_resident *resident,
                           struct assay_error *err)
{
    struct assay_backend *backend = resident->main_thread->backend;
    const size_t count = resident->factors->count;
    if (backend->download(backend, resident->fetched, resident->gradients.data,
                          count * sizeof(float), err) != 0)
        return -1;
    backend->fill(backend, resident->gradients.data, 0, count * sizeof(float));
#pragma omp parallel for
    for (size_t i = 0; i < count; i++)
        gradients[i] += resident->fetched[i];
    return 0;
}
