#include "quantize/scaling.h"

#include "gguf/quantizable.h"
#include "quantize/awq.h"
#include "quantize/imatrix/collect.h"

enum {
    SCALING_CHUNKS = 16 /* enough to find the large channels */
};

/* A matrix that keeps its type keeps its bytes, so it may not be scaled. */
static void find_frozen(bool *frozen, const struct assay_plan *plan)
{
    const struct assay_source *source = plan->input.source;
    for (size_t i = 0; i < source->tensor_count; i++)
        frozen[i] = assay_is_quantizable(&source->tensors[i]) &&
                    plan->choices[i].type == source->tensors[i].type;
}

/* The scaled model of an output before number `index` with the same frozen matrices; or NULL. */
static const struct assay_model *find_shared(struct assay_output *const *outputs, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (outputs[i]->scaled_model && outputs[i]->rescaled == outputs[index]->rescaled &&
            strcmp(outputs[i]->frozen.text, outputs[index]->frozen.text) == 0)
            return outputs[i]->scaled_model;
    return NULL;
}

static int scale_for(struct assay_output *output, const struct assay_model *model,
                     const struct assay_imatrix *imatrix, const bool *frozen,
                     struct assay_error *err)
{
    output->owned_source = assay_awq_scale(model, imatrix, frozen, err);
    if (!output->owned_source)
        return -1;
    output->owned_model = assay_model_open(output->owned_source, err);
    output->scaled_model = output->owned_model;
    return output->scaled_model ? 0 : -1;
}

static int scale_output(struct assay_output *const *outputs, size_t index,
                        const struct assay_model *original, const struct assay_imatrix *imatrix,
                        struct assay_error *err)
{
    struct assay_output *output = outputs[index];
    const struct assay_model *model = assay_model_of_output(output, original);
    const size_t tensor_count = model->source->tensor_count;
    bool *frozen = assay_alloc(tensor_count, sizeof *frozen, err);
    if (!frozen)
        return -1;
    find_frozen(frozen, &output->plan);
    assay_fingerprint_add(&output->frozen, frozen, tensor_count * sizeof *frozen);
    output->scaled_model = find_shared(outputs, index);
    const int status = output->scaled_model ? 0 : scale_for(output, model, imatrix, frozen, err);
    free(frozen);
    return status;
}

int assay_scale_outputs(struct assay_output *const *outputs, size_t count,
                        const struct assay_calibration *calibration, struct assay_backend *backend,
                        struct assay_error *err)
{
    const struct assay_chunks chunks = assay_chunks_part(
        calibration->chunks, 0, assay_min(calibration->chunks.count, SCALING_CHUNKS));
    struct assay_imatrix imatrix = {0};
    int status = assay_imatrix_collect(&imatrix, calibration->model, &chunks, backend, err);
    for (size_t i = 0; i < count && status == 0; i++)
        if (assay_plan_encodes_any(&outputs[i]->plan))
            status = scale_output(outputs, i, calibration->model, &imatrix, err);
    assay_imatrix_free(&imatrix);
    return status;
}
