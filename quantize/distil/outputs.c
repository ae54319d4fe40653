#include "quantize/distil/outputs.h"

#include "base/progress.h"

/* A matrix that is copied from the source stays as it is. Sets `factors` to NULL if only gains are
 * left. */
static int open_factors(struct assay_factors **factors, const struct assay_output *output,
                        const struct assay_source *untuned, struct assay_error *err)
{
    struct assay_model *model = assay_model_open(untuned, err);
    bool *is_tunable = assay_alloc(untuned->tensor_count, sizeof *is_tunable, err);
    int status = -1;
    if (!model || !is_tunable)
        goto done;
    for (size_t i = 0; i < untuned->tensor_count; i++)
        is_tunable[i] =
            untuned->tensors[i].type == output->plan.choices[i].type &&
            (!assay_is_quantized(untuned->tensors[i].type) || assay_plan_encodes(&output->plan, i));
    /* Too few of its rows come up in any text, and their factors would not fit in memory. */
    if (model->embedding.weights[ASSAY_NGRAM_EMBD])
        is_tunable[model->embedding.weights[ASSAY_NGRAM_EMBD] - untuned->tensors] = false;
    *factors = assay_factors_open(model, is_tunable, err);
    if (!*factors)
        goto done;
    bool has_blocks = false;
    for (size_t i = 0; i < untuned->tensor_count; i++)
        has_blocks |= assay_is_quantized(untuned->tensors[i].type) &&
                      assay_factors_in_row(*factors, untuned, i);
    if (!has_blocks) {
        assay_factors_close(*factors);
        *factors = NULL;
    }
    status = 0;
done:
    free(is_tunable);
    free(model);
    return status;
}

/* The student is the partial model. It lacks the user's edits of the metadata, which tuning would
 * otherwise work against. */
static int distil_output(struct assay_output *output, struct assay_distillation job,
                         struct assay_error *err)
{
    struct assay_factors *factors = NULL;
    struct assay_distilled *result = &output->distilled;
    job.untuned = output->partial;
    job.main_thread = output->main_thread;
    job.name = assay_output_type_name(output);
    if (open_factors(&factors, output, job.untuned, err) != 0)
        return -1;
    const int status = factors ? assay_distil(result, factors, &job, err) : 0;
    if (status == 0 && result->tokens)
        assay_note(
            "%s: distillation took the KLD on held-out chunks from %.3g to %.3g, so it is %s",
            job.name, result->kld_before, result->kld_after,
            assay_distillation_helped(result) ? "kept" : "left out");
    if (status == 0 && assay_distillation_helped(result))
        output->factors = factors;
    else
        assay_factors_close(factors);
    return status;
}

int assay_distil_outputs(struct assay_output *const *outputs, size_t count,
                         const struct assay_calibration *calibration, struct assay_error *err)
{
    const struct assay_distillation job = {.teacher = calibration->model,
                                           .chunks = &calibration->chunks};
    if (!assay_is_enough_to_distil(job.chunks->count, job.chunks->context)) {
        assay_note(
            "distillation is skipped: it needs at least %d calibration chunks, and %d tokens",
            ASSAY_FEWEST_DISTIL_CHUNKS, ASSAY_FEWEST_DISTIL_TOKENS);
        return 0;
    }
    for (size_t i = 0; i < count; i++)
        if (outputs[i]->partial && distil_output(outputs[i], job, err) != 0)
            return -1;
    return 0;
}
