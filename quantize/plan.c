#include "quantize/plan.h"

#include <string.h>

#include "quantize/encode/encoders.h"
#include "quantize/facts.h"

static struct assay_choice wish_for(const struct assay_wishes *wishes,
                                    const struct assay_tensor *tensor, unsigned facts)
{
    const struct assay_type *type = tensor->type;
    if (!wishes->mix || !assay_is_quantizable(tensor))
        return (struct assay_choice){type, type};
    const struct assay_type *base = &assay_types[wishes->mix->base];
    type = wishes->pure ? base : assay_mix_choose(wishes->mix, facts | ASSAY_WITHOUT_IMATRIX);
    bool misfit_head =
        !wishes->pure && (facts & ASSAY_IS_OUTPUT) && tensor->cols % base->block_weights != 0;
    return (struct assay_choice){misfit_head ? &assay_types[ASSAY_Q8_0] : type, type};
}

static int choose(struct assay_choice *choice, const struct assay_wishes *wishes,
                  const struct assay_tensor *tensor, unsigned facts, struct assay_error *err)
{
    *choice = wish_for(wishes, tensor, facts);
    const struct assay_type *type = choice->type;
    if (tensor->cols % type->block_weights != 0)
        choice->type = assay_fallback_type(type, tensor->cols);
    if (!choice->type)
        return assay_fail(err, "%s: %s needs rows divisible by %zu, but these hold %zu",
                          tensor->name, type->name, type->block_weights, tensor->cols);
    if (choice->type == tensor->type)
        return 0;
    if (!assay_can_encode(choice->type))
        return assay_fail(err, "%s: %s can be read but not written", tensor->name,
                          choice->type->name);
    if (assay_is_quantized(tensor->type) && assay_is_quantized(choice->type) &&
        !wishes->allow_requantize)
        return assay_fail(err,
                          "%s is already %s, and quantizing it again adds to the loss; start from "
                          "the original, or give --allow-requantize",
                          tensor->name, tensor->type->name);
    return 0;
}

int assay_plan_make(struct assay_plan *plan, const struct assay_source *source,
                    const struct assay_wishes *wishes, struct assay_error *err)
{
    *plan = (struct assay_plan){source, wishes,
                                assay_alloc(source->tensor_count, sizeof *plan->choices, err)};
    unsigned *facts = plan->choices ? assay_tensor_facts(source, err) : NULL;
    int status = facts ? 0 : -1;
    for (size_t i = 0; status == 0 && i < source->tensor_count; i++)
        status = choose(&plan->choices[i], wishes, &source->tensors[i], facts[i], err);
    free(facts);
    return status;
}

void assay_plan_free(struct assay_plan *plan)
{
    free(plan->choices);
    plan->choices = NULL;
}

struct census {
    double weights[ASSAY_TYPE_LIMIT], all_weights, bytes;
    size_t fallbacks;
};

static struct census take_census(const struct assay_plan *plan)
{
    struct census census = {0};
    for (size_t i = 0; i < plan->source->tensor_count; i++) {
        const struct assay_choice *choice = &plan->choices[i];
        size_t weights = plan->source->tensors[i].rows * plan->source->tensors[i].cols;
        census.weights[choice->type->id] += (double)weights;
        census.all_weights += (double)weights;
        census.bytes += (double)assay_row_bytes(choice->type, weights);
        census.fallbacks += choice->type != choice->wanted;
    }
    return census;
}

static size_t commonest(const struct census *census)
{
    size_t best = 0;
    for (size_t id = 0; id < ASSAY_TYPE_LIMIT; id++)
        best = census->weights[id] > census->weights[best] ? id : best;
    return best;
}

const struct assay_mix *assay_plan_label(const struct assay_plan *plan)
{
    if (plan->wishes->mix)
        return plan->wishes->mix;
    struct census census = take_census(plan);
    struct assay_error ignored;
    const struct assay_mix *mix = assay_mix_by_name(assay_types[commonest(&census)].name, &ignored);
    return mix ? mix : assay_mixes;
}

void assay_plan_caveat(struct assay_buffer *out, const struct assay_plan *plan)
{
    const struct assay_mix *mix = plan->wishes->mix;
    struct census census = take_census(plan);
    bool no_experts =
        mix && strcmp(mix->name, "MXFP4_MOE") == 0 && census.weights[ASSAY_MXFP4] == 0;
    if (!census.fallbacks && !no_experts)
        return;
    assay_buffer_printf(out, "%s is really", mix ? mix->name : "the file");
    for (size_t id; census.weights[id = commonest(&census)] >= 0.005 * census.all_weights;
         census.weights[id] = 0)
        assay_buffer_printf(out, " %.0f%% %s,", 100 * census.weights[id] / census.all_weights,
                            assay_types[id].name);
    assay_buffer_printf(out, " at %.2f bits per weight: ", 8 * census.bytes / census.all_weights);
    if (no_experts)
        assay_buffer_puts(out, "the model has no experts (the type MXFP4 serves dense models)");
    else
        assay_buffer_printf(out,
                            "the rows of %zu tensor(s) do not fit the blocks of the type wanted",
                            census.fallbacks);
}
