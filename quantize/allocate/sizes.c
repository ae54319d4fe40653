#include "quantize/allocate/sizes.h"

#include <inttypes.h>

#include "base/output.h"
#include "base/progress.h"
#include "quantize/allocate/budget.h"

/* The header holds the recipe, so its size is only known once the types are. */
static int spend(struct assay_output *output, const struct assay_quantize_job *job,
                 struct assay_sizing *sizing, uint64_t budget, struct assay_error *err)
{
    for (sizing->bytes = budget;;) {
        assay_recipe_free(&output->chosen);
        int status = assay_choose_types(&output->chosen, sizing, err);
        output->params.recipe = output->chosen;
        if (status != 0 || assay_quantize_replan(output, job, err) != 0)
            return -1;
        const uint64_t bytes = sizing->padded ? output->parts.bytes : sizing->taken,
                       header = bytes - sizing->taken;
        if (bytes <= budget) {
            if (sizing->sensitivities && (double)bytes < 0.99 * (double)budget)
                assay_note("%s: the file takes %.1f%% of that; no larger type that fits would "
                           "lower the KLD",
                           output->asked->budget.name, 100 * (double)bytes / (double)budget);
            return 0;
        }
        if (!sizing->sensitivities || sizing->taken > sizing->bytes)
            return assay_fail(err,
                              "%s is too little: the smallest file of this model takes %" PRIu64
                              " bytes, at %.3f bits per weight",
                              output->asked->budget.name, output->parts.bytes,
                              assay_source_bits(output->content));
        sizing->bytes = budget - assay_min(header, budget);
    }
}

int assay_size_output(struct assay_output *output, const struct assay_quantize_job *job,
                      const struct assay_sensitivity *sensitivities, struct assay_error *err)
{
    const struct assay_budget *budget = &output->asked->budget;
    struct assay_quantize_params params = output->params;
    struct assay_plan plan;
    struct assay_sizing sizing = {.plan = &plan,
                                  .sensitivities = sensitivities,
                                  .activations = job->request.activations,
                                  .padded = budget->bytes > 0};
    params.recipe = *output->asked;
    int status = assay_plan_make(&plan, job->source, &params, err);
    if (status == 0)
        status =
            spend(output, job, &sizing,
                  budget->bytes
                      ? budget->bytes
                      : (uint64_t)(budget->bits / 8 * (double)assay_source_weights(job->source)),
                  err);
    if (status == 0 && sensitivities)
        assay_warn_of_plan(&plan);
    output->expected_kld = sizing.kld;
    assay_plan_free(&plan);
    return status;
}

int assay_write_recipe(const struct assay_output *output, const char *path,
                       const struct assay_quantize_request *request, struct assay_error *err)
{
    struct assay_buffer text = {0};
    if (output->asked->budget.name[0])
        assay_buffer_printf(&text, "# Chosen by assay for %s, with %s activations.\n",
                            output->asked->budget.name,
                            assay_activations_names[request->activations]);
    assay_recipe_print(&text, &output->params.recipe);
    int status = assay_buffer_check(&text, err) != 0
                     ? -1
                     : assay_write_file(path, &text, request->replace, err);
    assay_buffer_free(&text);
    return status;
}
