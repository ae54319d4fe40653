#include "quantize/gptq/outputs.h"

#include "base/progress.h"
#include "quantize/gptq/gptaq.h"
#include "quantize/gptq/gptq.h"
#include "quantize/gptq/layer_fit.h"
#include "quantize/llama_engine/gptq.h"

static int open_partial(struct assay_output *output, const struct assay_source *weights,
                        const struct assay_chunks *chunks, struct assay_error *err)
{
    struct assay_partial_place place = output->partial_place;
    assay_fingerprint_add_text(&place.stamp, output->frozen.text);
    assay_fingerprint_add(&place.stamp, chunks->tokens,
                          chunks->count * chunks->context * sizeof *chunks->tokens);
    const struct assay_type **types =
        assay_alloc(weights->tensor_count, sizeof(struct assay_type *), err);
    if (!types)
        return -1;
    for (size_t i = 0; i < weights->tensor_count; i++)
        if (assay_plan_encodes(&output->plan, i) &&
            assay_calibration_reaches(&output->plan, &weights->tensors[i]))
            types[i] = output->plan.choices[i].type;
    output->partial = assay_partial_open(weights, types, place, err);
    free((void *)types);
    return output->partial ? 0 : -1;
}

static bool has_room_for_gptaq(const struct assay_gptq_context *gptq,
                               const struct assay_chunks *chunks,
                               enum assay_activation_rounding activations)
{
    const struct assay_layer_work work = {gptq->model,     gptq->main_thread,   chunks->count,
                                          chunks->context, .partial_passes = 1, activations};
    if (assay_layer_work_fits(&work))
        return true;
    assay_note("%s has no room for GPTAQ, so the matrices are rounded by GPTQ alone",
               gptq->main_thread->backend->name);
    return false;
}

static int fill_partials(const struct assay_gptq_context *gptq,
                         const struct assay_calibration *calibration, struct assay_error *err)
{
    const struct assay_quantize_params *params = calibration->params;
    const struct assay_chunks *chunks = assay_statistics_chunks(calibration);
    const enum assay_activation_rounding activations = assay_gptaq_activations(params);
    if (params->engine)
        return assay_engine_gptq(gptq, params->engine, chunks, err);
    if (assay_wants_gptaq(params, gptq->model, gptq->main_thread->backend) &&
        has_room_for_gptaq(gptq, chunks, activations))
        return assay_gptaq(gptq, chunks, activations, err);
    return assay_gptq(gptq, chunks, err);
}

static bool needs_partial(const struct assay_output *output)
{
    return !output->partial && assay_plan_encodes_any(&output->plan);
}

/* Quantizes the first output, and those after it that are made of the same model. */
static int quantize_with_first(struct assay_output *const *outputs, size_t count,
                               const struct assay_calibration *calibration, struct assay_error *err)
{
    const struct assay_model *model = assay_model_of_output(outputs[0], calibration->model);
    struct assay_source **partials = assay_alloc(count, sizeof(struct assay_source *), err);
    if (!partials)
        return -1;
    int status = -1;
    struct assay_gptq_context gptq = {
        .model = model, .main_thread = outputs[0]->main_thread, .partials = partials};
    for (size_t i = 0; i < count; i++) {
        struct assay_output *output = outputs[i];
        if (!needs_partial(output) || assay_model_of_output(output, calibration->model) != model)
            continue;
        if (open_partial(output, model->source, assay_statistics_chunks(calibration), err) != 0)
            goto done;
        partials[gptq.partial_count++] = output->partial;
    }
    status = fill_partials(&gptq, calibration, err);
done:
    free((void *)partials);
    return status;
}

int assay_gptq_outputs(struct assay_output *const *outputs, size_t count,
                       const struct assay_calibration *calibration, struct assay_error *err)
{
    for (size_t i = 0; i < count; i++)
        if (needs_partial(outputs[i]) &&
            quantize_with_first(outputs + i, count - i, calibration, err) != 0)
            return -1;
    return 0;
}
