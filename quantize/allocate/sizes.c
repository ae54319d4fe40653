#include "quantize/allocate/sizes.h"

#include <inttypes.h>

#include "base/output.h"
#include "base/progress.h"
#include "quantize/allocate/budget.h"

/* The header holds the recipe, so its size is only known once the types are. */
static int spend(struct assay_product *product, const struct assay_batch *batch,
                 struct assay_sizing *sizing, uint64_t budget, struct assay_error *err)
{
    for (sizing->bytes = budget;;) {
        assay_recipe_free(&product->chosen);
        int status = assay_choose_types(&product->chosen, sizing, err);
        product->wishes.recipe = product->chosen;
        if (status != 0 || assay_batch_replan(product, batch, err) != 0)
            return -1;
        const uint64_t bytes = sizing->padded ? product->parts.bytes : sizing->taken,
                       header = bytes - sizing->taken;
        if (bytes <= budget) {
            if (sizing->sensitivities && (double)bytes < 0.99 * (double)budget)
                assay_note("%s: the file takes %.1f%% of that; no larger type that fits would "
                           "lower the KLD",
                           product->asked->budget.name, 100 * (double)bytes / (double)budget);
            return 0;
        }
        if (!sizing->sensitivities || sizing->taken > sizing->bytes)
            return assay_fail(err,
                              "%s is too little: the smallest file of this model takes %" PRIu64
                              " bytes, at %.3f bits per weight",
                              product->asked->budget.name, product->parts.bytes,
                              assay_source_bits(product->content));
        sizing->bytes = budget - assay_min(header, budget);
    }
}

int assay_size_product(struct assay_product *product, const struct assay_batch *batch,
                       const struct assay_sensitivity *sensitivities, struct assay_error *err)
{
    const struct assay_budget *budget = &product->asked->budget;
    struct assay_wishes wishes = product->wishes;
    struct assay_plan plan;
    struct assay_sizing sizing = {.plan = &plan,
                                  .sensitivities = sensitivities,
                                  .activations = batch->order.activations,
                                  .padded = budget->bytes > 0};
    wishes.recipe = *product->asked;
    int status = assay_plan_make(&plan, batch->source, &wishes, err);
    if (status == 0)
        status =
            spend(product, batch, &sizing,
                  budget->bytes
                      ? budget->bytes
                      : (uint64_t)(budget->bits / 8 * (double)assay_source_weights(batch->source)),
                  err);
    if (status == 0 && sensitivities)
        assay_warn_of_plan(&plan);
    product->expected_kld = sizing.kld;
    assay_plan_free(&plan);
    return status;
}

int assay_write_recipe(const struct assay_product *product, const char *path,
                       const struct assay_order *order, struct assay_error *err)
{
    struct assay_buffer text = {0};
    if (product->asked->budget.name[0])
        assay_buffer_printf(&text, "# Chosen by assay for %s, with %s activations.\n",
                            product->asked->budget.name,
                            assay_activations_names[order->activations]);
    assay_recipe_print(&text, &product->wishes.recipe);
    int status = assay_buffer_check(&text, err) != 0
                     ? -1
                     : assay_write_file(path, &text, order->replace, err);
    assay_buffer_free(&text);
    return status;
}
