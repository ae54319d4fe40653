#include "quantize/allocate/sensitivity.h"

#include <inttypes.h>
#include <xxhash.h>

#include "base/packet.h"
#include "base/progress.h"
#include "eval/identity.h"
#include "eval/llama_engine/identity.h"
#include "quantize/allocate/fisher.h"
#include "quantize/allocate/probes.h"
#include "quantize/encode/encoders.h"
#include "quantize/facts.h"
#include "quantize/gptq/gptq.h"
#include "quantize/gptq/partial_model.h"
#include "quantize/gptq/rounding.h"
#include "quantize/llama_engine/gptq.h"
#include "quantize/llama_engine/probes.h"

enum {
    SAMPLE_ROWS = 32, /* of a tensor; but at least one of each matrix */
    METHOD = 4,       /* raise it whenever the encoders or the measurement change */
};

static const struct assay_packet_kind kind = {"assay-sn", 1, "a model's sensitivities",
                                              (size_t)1 << 30};

/* NVFP4 needs a .scale tensor, and older builds of llama.cpp do not load Q2_0. */
bool assay_type_fits(const struct assay_type *type, const struct assay_tensor *tensor)
{
    if (type->id == ASSAY_NVFP4 || type->id == ASSAY_Q2_0)
        return false;
    return type->name && assay_is_quantized(type) && assay_can_encode(type) &&
           assay_is_quantizable(tensor) && tensor->cols % type->block_weights == 0;
}

struct measurement {
    const struct assay_source *source;
    size_t matrices;                  /* the most in a tensor */
    struct assay_sensitivity *losses; /* [tensors][matrices], not yet in units of KLD */
};

struct sample {
    const struct assay_matrix_info *info;
    struct assay_matrix rows; /* on the host */
    float share;              /* the matrix's rows for each of these */
    struct assay_sensitivity *losses;
    const struct assay_type *types[ASSAY_TYPE_LIMIT];
    size_t type_count;
};

static int try_some_types(void *context, size_t index, struct assay_pool_thread *thread,
                          struct assay_error *err)
{
    const struct sample *sample = context;
    const size_t first = index * thread->algebra->types_at_once, each = sample->rows.rows,
                 count = assay_min(thread->algebra->types_at_once, sample->type_count - first);
    const struct assay_rows rows = {
        .tensor = sample->info->tensor,
        .types = sample->types + first,
        .type_count = count,
        .w = assay_matrix_in(&thread->values, thread, count * each, sample->rows.cols, err),
        .factor = sample->info->factor};
    if (!rows.w.data)
        return -1;
    const struct assay_matrix original = assay_matrix_part(rows.w, 0, 0, 1, each * rows.w.cols);
    thread->backend->upload(thread->backend, original.data, sample->rows.data,
                            original.cols * sizeof(float));
    for (size_t i = 1; i < count; i++)
        assay_matrix_copy(thread, assay_matrix_part(rows.w, i * each, 0, 1, original.cols),
                          original);
    double losses[ASSAY_TYPE_LIMIT];
    if (assay_estimate_losses(losses, thread, &rows, err) != 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        sample->losses->weights[rows.types[i]->id] = sample->share * (float)losses[i];
    return 0;
}

/* The errors of an input's columns are taken to be independent. */
static void weigh_noise(const struct sample *sample)
{
    const struct assay_hessian *hessian = sample->info->hessian;
    for (size_t i = 0; hessian->matrices && i < ASSAY_ROUNDINGS; i++) {
        double sum = 0;
        for (size_t r = 0; r < sample->rows.rows; r++)
            for (size_t j = 0; j < sample->rows.cols; j++) {
                const double w = assay_matrix_row(sample->rows, r)[j];
                sum += w * w * assay_matrix_row(hessian->noise, i)[j];
            }
        sample->losses->inputs[i] =
            (float)(sum * sample->share * hessian->counts[sample->info->matrix] /
                    (double)hessian->noisy_rows);
    }
}

static int try_types(void *watcher, struct assay_pool_thread *thread,
                     const struct assay_matrix_info *info, struct assay_error *err)
{
    const struct measurement *measurement = watcher;
    const size_t cols = info->tensor->cols,
                 tensor = (size_t)(info->tensor - measurement->source->tensors),
                 rows = assay_min(assay_ceil_div(SAMPLE_ROWS * info->rows, info->tensor->rows),
                                  info->rows);
    struct sample sample = {
        .info = info,
        .rows = assay_matrix_at(assay_alloc(rows * cols, sizeof(float), err), rows, cols),
        .share = (float)info->rows / (float)rows,
        .losses = &measurement->losses[tensor * measurement->matrices + info->matrix]};
    for (size_t id = 0; id < ASSAY_TYPE_LIMIT; id++)
        if (assay_type_fits(&assay_types[id], info->tensor))
            sample.types[sample.type_count++] = &assay_types[id];
    if (!sample.rows.data)
        return -1;
    int status = -1;
    /* The rows are spread evenly, but not on one place in a head. */
    for (size_t r = 0; r < rows; r++) {
        const size_t row =
            info->matrix * info->rows + r * info->rows / rows + 7 * r % (info->rows / rows);
        if (assay_source_floats(measurement->source, info->tensor, assay_matrix_row(sample.rows, r),
                                row, 1, err) != 0)
            goto done;
    }
    weigh_noise(&sample);
    status =
        assay_pool_for_each(thread, try_some_types, &sample,
                            assay_ceil_div(sample.type_count, thread->algebra->types_at_once), err);
done:
    free(sample.rows.data);
    return status;
}

static void losses_to_klds(struct assay_sensitivity *out, const struct assay_sensitivity *losses,
                           size_t count, const struct assay_type *probe, double kld)
{
    double loss = 0;
    for (size_t m = 0; m < count; m++)
        loss += losses[m].weights[probe->id];
    const double price = loss > 0 ? kld / loss : 0;
    for (size_t m = 0; m < count; m++) {
        for (size_t id = 0; id < ASSAY_TYPE_LIMIT; id++)
            out->weights[id] += (float)(price * losses[m].weights[id]);
        for (size_t i = 0; i < ASSAY_ROUNDINGS; i++)
            out->inputs[i] += (float)(price * losses[m].inputs[i]);
    }
}

/* Coarse, so that one tensor's effect stands clear of a GPU's noise and of a router's near-ties. */
static const struct assay_type *probe_for(const struct assay_tensor *tensor)
{
    const struct assay_type *coarse = &assay_types[ASSAY_Q3_K], *narrow = &assay_types[ASSAY_Q4_0];
    if (assay_type_fits(coarse, tensor))
        return coarse;
    return assay_type_fits(narrow, tensor) ? narrow : NULL;
}

static size_t most_matrices(const struct assay_source *source)
{
    size_t most = 1;
    for (size_t i = 0; i < source->tensor_count; i++)
        if (assay_is_quantizable(&source->tensors[i]))
            most = assay_max(most, source->tensors[i].rows / source->tensors[i].ne[1]);
    return most;
}

/* Encodes each tensor in the type of its probe, and measures its KLD. */
static int run_probes(double *klds, const struct assay_gptq_context *gptq,
                      const struct assay_llama_engine *engine, bool by_gradients,
                      const struct assay_chunks *chunks, struct assay_error *err)
{
    if (engine) {
        if (assay_engine_gptq(gptq, engine, chunks, err) != 0)
            return -1;
        return assay_engine_tensor_klds(klds, engine, gptq->model, gptq->partials[0], chunks, err);
    }
    if (assay_gptq(gptq, chunks, err) != 0)
        return -1;
    if (by_gradients)
        return assay_estimate_tensor_klds(klds, gptq->model, gptq->partials[0], chunks,
                                          gptq->main_thread->backend, err);
    return assay_measure_tensor_klds(klds, gptq->model, gptq->partials[0], chunks,
                                     gptq->main_thread->backend, err);
}

static int measure(struct assay_sensitivity *out, const struct assay_model *model,
                   const struct assay_llama_engine *engine, bool by_gradients,
                   const struct assay_chunks *chunks, struct assay_pool_thread *main_thread,
                   const char *folder, struct assay_error *err)
{
    const size_t count = model->source->tensor_count, matrices = most_matrices(model->source);
    struct measurement measurement = {
        model->source, matrices, assay_alloc(count * matrices, sizeof *measurement.losses, err)};
    const struct assay_type **probes = assay_alloc(count, sizeof(struct assay_type *), err);
    double *klds = assay_alloc(count, sizeof *klds, err);
    struct assay_source *partial = NULL;
    const struct assay_gptq_context gptq = {.model = model,
                                            .main_thread = main_thread,
                                            .partials = &partial,
                                            .partial_count = 1,
                                            .watch = try_types,
                                            .watcher = &measurement};
    int status = -1;
    if (!measurement.losses || !probes || !klds)
        goto done;

    for (size_t i = 0; i < count; i++)
        if (!engine || assay_engine_can_probe(model->source, &model->source->tensors[i]))
            probes[i] = probe_for(&model->source->tensors[i]);
    partial = assay_partial_open(model->source, probes,
                                 (struct assay_partial_place){.folder = folder}, err);
    if (!partial || run_probes(klds, &gptq, engine, by_gradients, chunks, err) != 0)
        goto done;
    for (size_t i = 0; i < count; i++)
        if (probes[i])
            losses_to_klds(&out[i], &measurement.losses[i * matrices], matrices, probes[i],
                           klds[i]);
    status = 0;
done:
    assay_source_close(partial);
    free(klds);
    free((void *)probes);
    free(measurement.losses);
    return status;
}

static int cache_path(char path[PATH_MAX], const struct assay_model_hash *key,
                      const struct assay_chunks *chunks, struct assay_error *err)
{
    const uint64_t words[] = {
        key->words[0],
        key->words[1],
        chunks->context,
        METHOD,
        sizeof(struct assay_sensitivity),
        XXH3_64bits(chunks->tokens, chunks->count * chunks->context * sizeof *chunks->tokens)};
    const XXH128_hash_t hash = XXH3_128bits(words, sizeof words);
    char name[64];
    snprintf(name, sizeof name, "sensitivities/%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64,
             (uint64_t)hash.low64);
    return assay_cache_path(path, name, err);
}

struct assay_sensitivity *assay_sensitivities(const struct assay_model *model,
                                              const struct assay_llama_engine *engine,
                                              const struct assay_chunks *chunks,
                                              struct assay_pool_thread *main_thread,
                                              const char *folder, struct assay_error *err)
{
    const size_t bytes = model->source->tensor_count * sizeof(struct assay_sensitivity);
    struct assay_model_hash key;
    if (assay_model_hash_of(&key, model, err) != 0)
        return NULL;
    struct assay_error problem;
    const bool by_gradients =
        !engine && assay_fisher_fit(main_thread->backend, model, chunks, &problem) == 0;
    if (!engine && !by_gradients)
        assay_note("each tensor's sensitivity takes a run of its own: %s", problem.message);
    key.words[0] ^= by_gradients;
    for (size_t i = 0; engine && i < ASSAY_COUNT(key.words); i++)
        key.words[i] ^= assay_engine_fingerprint(engine).words[i];
    struct assay_buffer content = {0};
    char path[PATH_MAX];
    const bool has_path = cache_path(path, &key, chunks, &problem) == 0;
    if (has_path && assay_packet_read(&content, path, &kind, &problem) == 0 &&
        content.size == bytes) {
        assay_mark_read(path);
        return (struct assay_sensitivity *)content.data;
    }
    assay_buffer_free(&content);
    if (assay_buffer_resize(&content, bytes, err) != 0 ||
        measure((struct assay_sensitivity *)content.data, model, engine, by_gradients, chunks,
                main_thread, folder, err) != 0)
        assay_buffer_free(&content);
    else if (!has_path || assay_packet_write(path, &kind, &content, &problem) != 0)
        assay_note("the sensitivities are not kept for next time: %s", problem.message);
    return (struct assay_sensitivity *)content.data;
}

double assay_expected_kld(const struct assay_sensitivity *sensitivity,
                          const struct assay_type *type, enum assay_activation_rounding activations)
{
    double kld = sensitivity->weights[type->id];
    for (size_t i = 0; i < ASSAY_ROUNDINGS; i++)
        if (assay_input_rounding(activations, type) == assay_byte_roundings[i])
            kld += sensitivity->inputs[i];
    return kld;
}
