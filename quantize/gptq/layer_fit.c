#include "quantize/gptq/layer_fit.h"

#include <math.h>

#include "engine/dry_run.h"
#include "engine/fit.h"
#include "engine/step.h"
#include "quantize/gptq/group.h"

static const struct assay_kv f16_cache = {.keys = &assay_types[ASSAY_F16],
                                          .values = &assay_types[ASSAY_F16]};

/* Rough shares of the time that the savings cost, to set against those of smaller batches. */
static const double keeping_loss = 0.25, offloading_loss = 0.5;

struct assay_pass *assay_open_calibration_pass(const struct assay_model *model,
                                               struct assay_backend *backend, size_t context,
                                               enum assay_activation_rounding activations,
                                               bool offloads, struct assay_error *err)
{
    struct assay_pass *pass =
        assay_pass_open(model, backend, f16_cache, context,
                        (struct assay_exec_options){.activations = activations}, err);
    if (!pass)
        return NULL;
    assay_pass_omit_logits(pass);
    if (offloads)
        assay_pass_keep_on_host(pass);
    return pass;
}

/* What a pass takes with a wave of one tile. */
struct pass_bytes {
    size_t embedding, layers, unloaded;
};

/* GPTAQ also runs layers without a tap, and with one that stops them. Each way takes scratch memory
 * in another order. No layer reaches the head's matrix, so that stop runs them whole. */
static int rehearse_layer(struct assay_pass *pass, size_t chunks, bool for_gptaq,
                          struct assay_error *err)
{
    if (assay_pass_layer(pass, 0, chunks, &(struct assay_tap){.last = ASSAY_ROLE_LIMIT}, err) != 0)
        return -1;
    if (!for_gptaq)
        return 0;
    if (assay_pass_layer(pass, 0, chunks, NULL, err) != 0)
        return -1;
    return assay_pass_layer(pass, 0, chunks, &(struct assay_tap){.last = ASSAY_OUTPUT}, err);
}

static int rehearse_stages(struct assay_pass *pass, const struct assay_layer_work *work,
                           size_t rows, struct assay_error *err)
{
    const struct assay_model *model = work->model;
    struct assay_view input;
    for (size_t layer = 0; layer < assay_calibrated_layers(model); layer++)
        if (assay_pass_load(pass, &model->layers[layer], err) != 0 ||
            rehearse_layer(pass, rows / work->context, work->partial_passes > 0, err) != 0)
            return -1;
    if (assay_pass_load(pass, &model->head, err) != 0)
        return -1;
    return assay_pass_head_input(&input, pass, ASSAY_OUTPUT, 0, rows, err);
}

static int rehearse(struct pass_bytes *bytes, const struct assay_layer_work *work,
                    enum assay_activation_rounding activations, size_t rows,
                    struct assay_error *err)
{
    struct assay_backend copy;
    assay_copy_for_dry_run(&copy, work->main_thread->backend);
    struct assay_pass *pass =
        assay_open_calibration_pass(work->model, &copy, work->context, activations, false, err);
    int32_t *zeros = assay_alloc(rows, sizeof *zeros, err);
    int status = -1;
    if (!pass || !zeros || assay_pass_embed(pass, zeros, 0, rows / work->context, err) != 0)
        goto done;
    bytes->embedding = copy.memory_peak;
    assay_pass_unload(pass);
    copy.memory_peak = copy.memory_used;
    if (rehearse_stages(pass, work, rows, err) != 0)
        goto done;
    bytes->layers = copy.memory_peak;
    assay_pass_unload(pass);
    bytes->unloaded = copy.memory_used;
    status = 0;
done:
    free(zeros);
    assay_pass_close(pass);
    return status;
}

struct option {
    const struct assay_layer_work *work;
    struct assay_layer_savings savings;
};

static struct assay_encoding_bytes encoding_bytes(const struct option *option)
{
    const struct assay_layer_work *work = option->work;
    const struct assay_gptq_context gptq = {.model = work->model,
                                            .kept_tokens = option->savings.kept_tokens};
    return assay_encoding_bytes(&gptq, work->partial_passes);
}

/* Of all the passes together. */
static size_t all_rows(const struct assay_layer_work *work)
{
    return (1 + work->partial_passes) * work->chunks * work->context;
}

static size_t stream_bytes(const struct assay_layer_work *work)
{
    return all_rows(work) * assay_stream_of(&work->model->hparams, f16_cache, 1).stride;
}

/* The whole text is one wave, so the limits' length of a wave does not matter. */
static int find_needs(struct assay_needs *needs, const void *context,
                      const struct assay_backend *backend, size_t rows, struct assay_error *err)
{
    const struct option *option = context;
    const struct assay_layer_work *work = option->work;
    const bool offloads = option->savings.offloads;
    const size_t partials = work->partial_passes;
    struct pass_bytes original, partial = {0};
    if (rehearse(&original, work, ASSAY_EXACT_ACTIVATIONS, rows, err) != 0 ||
        (partials && rehearse(&partial, work, work->activations, rows, err) != 0))
        return -1;

    const struct assay_encoding_bytes encoding = encoding_bytes(option);
    const size_t unloaded = original.unloaded + partials * partial.unloaded,
                 embedding = unloaded + assay_max(original.embedding, partial.embedding),
                 collecting =
                     original.layers + partials * partial.layers + rows * encoding.each_tile_row,
                 working = offloads ? assay_max(collecting, unloaded + encoding.rounding)
                                    : collecting + encoding.rounding,
                 waves = all_rows(work) * assay_wave_row_bytes(work->model, f16_cache) -
                         (offloads && !backend->integrated ? stream_bytes(work) : 0);
    *needs = (struct assay_needs){.first_tile = assay_pool_overhead(work->main_thread) + waves +
                                                assay_max(embedding, encoding.sums + working)};
    return 0;
}

static size_t bytes_without_passes(const struct option *option)
{
    const struct assay_encoding_bytes bytes = encoding_bytes(option);
    return bytes.sums + bytes.rounding;
}

/* The CPU has no limit to search under, but the Hessians of many experts can outgrow the machine.
 */
static int fit_without_limit(struct assay_layer_savings *savings,
                             const struct assay_layer_work *work, struct assay_error *err)
{
    struct assay_layer_work gptq_alone = *work;
    gptq_alone.partial_passes = 0;
    const struct option holding = {&gptq_alone, {0}},
                        keeping = {&gptq_alone, {.kept_tokens = work->chunks * work->context}};
    const size_t bytes = bytes_without_passes(&holding);
    const bool keeps = bytes > assay_spare_host_memory() && bytes_without_passes(&keeping) < bytes;
    if (keeps && work->partial_passes)
        return assay_fail_machine(err, "the Hessians of a layer's experts do not fit in memory");
    *savings = keeps ? keeping.savings : holding.savings;
    return 0;
}

int assay_fit_layer_work(struct assay_layer_savings *savings, const struct assay_layer_work *work,
                         struct assay_error *err)
{
    struct assay_backend *backend = work->main_thread->backend;
    struct assay_batch_limits chosen = backend->limits = backend->best;
    if (!backend->memory_limit)
        return fit_without_limit(savings, work, err);

    const bool may_keep = !work->partial_passes,
               may_offload = stream_bytes(work) <= assay_spare_host_memory();
    double least_loss = INFINITY;
    size_t least_bytes = SIZE_MAX;
    for (int offloads = 0; offloads <= may_offload; offloads++)
        for (int keeps = 0; keeps <= may_keep; keeps++) {
            const struct option option = {work,
                                          {offloads, keeps ? work->chunks * work->context : 0}};
            struct assay_limit_search search = {find_needs, &option, backend->best,
                                                .context = work->context};
            const double own_loss = offloads * offloading_loss + keeps * keeping_loss;
            if (own_loss >= least_loss)
                continue;
            if (assay_search_limits(&search, backend, err) != 0)
                return -1;
            least_bytes = assay_min(least_bytes, search.least_bytes);
            if (own_loss + search.loss >= least_loss)
                continue;
            least_loss = own_loss + search.loss;
            *savings = option.savings;
            chosen = backend->limits;
        }
    backend->limits = chosen;
    return isfinite(least_loss) ? 0 : assay_fail_to_fit(backend, least_bytes, err);
}

bool assay_layer_work_fits(const struct assay_layer_work *work)
{
    struct assay_layer_savings savings;
    struct assay_error ignored;
    return assay_fit_layer_work(&savings, work, &ignored) == 0;
}
