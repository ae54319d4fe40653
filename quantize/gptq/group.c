#include "quantize/gptq/group.h"

#include "quantize/facts.h"

bool assay_is_encoded(const struct assay_gptq_context *gptq, const struct assay_tensor *tensor)
{
    if (!gptq->partials)
        return tensor && assay_is_quantizable(tensor);
    for (size_t p = 0; tensor && p < gptq->partial_count; p++)
        if (assay_type_in(gptq, p, tensor))
            return true;
    return false;
}

bool assay_next_group(struct assay_group *group, enum assay_role *role,
                      const struct assay_gptq_context *gptq, const struct assay_stage *stage)
{
    const struct assay_hadamard *hadamard = &gptq->model->hadamard;
    *group = (struct assay_group){.stage = stage};
    for (; *role < ASSAY_ROLE_LIMIT && group->count < ASSAY_MAX_READERS; ++*role) {
        /* An MTP layer's table is the model's, or else has nothing to be encoded against. */
        if (*role == ASSAY_MTP_EMBD || !assay_is_encoded(gptq, stage->weights[*role]) ||
            assay_mtp_head_shares(gptq->model, stage, *role))
            continue;
        const enum assay_role first = group->roles[0], read = assay_role_read(stage, *role);
        if (group->count && (!read || read != assay_role_read(stage, first) ||
                             assay_roles[*role].stack != assay_roles[first].stack ||
                             assay_is_rotated(hadamard, stage->weights[*role]) !=
                                 assay_is_rotated(hadamard, group->tensors[0])))
            break;
        group->roles[group->count] = *role;
        group->tensors[group->count++] = stage->weights[*role];
    }
    return group->count > 0;
}

static size_t matrices_in(const struct assay_group *group, const struct assay_gptq_context *gptq)
{
    return assay_hparams_dim(&gptq->model->hparams, assay_roles[group->roles[0]].stack, 0);
}

/* A down projection has an input for each pick, which would save little. */
static bool keeps_inputs(const struct assay_group *group, const struct assay_gptq_context *gptq)
{
    const enum assay_role role = group->roles[0];
    return assay_roles[role].stack == ASSAY_EXPERTS && role != ASSAY_FFN_DOWN_EXPERTS &&
           gptq->kept_tokens &&
           gptq->kept_tokens < (matrices_in(group, gptq) - 1) * group->tensors[0]->cols;
}

/* A kept token has a routing too. The two Hessians are the total and the one being added to it. */
static size_t hessian_bytes(const struct assay_group *group, const struct assay_gptq_context *gptq)
{
    const size_t cols = group->tensors[0]->cols;
    if (!keeps_inputs(group, gptq))
        return assay_hessian_bytes(cols, matrices_in(group, gptq));
    return gptq->kept_tokens * (cols + 2 * gptq->model->hparams.n_experts_used) * sizeof(float) +
           2 * assay_hessian_bytes(cols, 1);
}

struct assay_encoding_bytes assay_encoding_bytes(const struct assay_gptq_context *gptq,
                                                 size_t partial_passes)
{
    const struct assay_model *model = gptq->model;
    size_t sums = 0, widest = 0, widest_stack = 0, widest_kept = 0, largest = 0, longest = 0,
           refitted = 0;
    for (size_t layer = 0; layer < assay_calibrated_layers(model); layer++) {
        struct assay_group group;
        size_t own = 0;
        for (enum assay_role role = 0;
             assay_next_group(&group, &role, gptq, &model->layers[layer]);) {
            const size_t cols = group.tensors[0]->cols, matrices = matrices_in(&group, gptq);
            size_t *side = matrices > 1 ? &widest_stack : &widest;
            *side = assay_max(*side, cols);
            if (keeps_inputs(&group, gptq))
                widest_kept = assay_max(widest_kept, cols);
            own += hessian_bytes(&group, gptq);
            for (size_t i = 0; i < group.count; i++) {
                const size_t rows = group.tensors[i]->rows / matrices;
                largest = assay_max(largest, rows * cols);
                longest = assay_max(longest, assay_max(rows, cols));
                if (assay_roles[group.roles[i]].writes)
                    refitted = assay_max(refitted, matrices * rows * cols);
            }
        }
        sums = assay_max(sums, own);
    }
    /* A thread has an expert's factor, its Hessian if that is summed from kept inputs, and a strip.
     */
    const size_t each = widest_stack * widest_stack + widest_kept * widest_kept +
                        2 * assay_min(largest, ASSAY_STRIP_WEIGHTS);
    return (struct assay_encoding_bytes){
        .sums = assay_max(partial_passes, 1) * sums + partial_passes * refitted * sizeof(float),
        .each_tile_row = (3 * longest / 2 + (partial_passes ? 2 * longest : 0)) * sizeof(float),
        .rounding = (assay_max(partial_passes, 1) * widest * widest + ASSAY_GPU_THREADS * each) *
                    sizeof(float)};
}

size_t assay_rounding_bytes(const struct assay_tensor *tensor)
{
    const size_t factors = tensor->rows > tensor->ne[1] ? ASSAY_GPU_THREADS : 1,
                 strip = assay_min(tensor->ne[1] * tensor->cols, ASSAY_STRIP_WEIGHTS);
    return (factors * tensor->cols * tensor->cols + 2 * strip * ASSAY_GPU_THREADS) * sizeof(float);
}

int assay_group_open(struct assay_group *group, const struct assay_gptq_context *gptq,
                     size_t context, struct assay_error *err)
{
    if (keeps_inputs(group, gptq))
        return assay_hessian_open_keeping(&group->hessian, gptq->main_thread,
                                          group->tensors[0]->cols, matrices_in(group, gptq), err);
    const bool attended = assay_reads_attention_input(group->roles[0]);
    return assay_hessian_open(&group->hessian, gptq->main_thread, group->tensors[0]->cols,
                              matrices_in(group, gptq), attended ? context : 0, err);
}

void assay_group_free(struct assay_group *group)
{
    if (group->hessian.main_thread) {
        assay_area_release(&group->residual_memory, group->hessian.main_thread->backend);
        assay_area_release(&group->factor_memory, group->hessian.main_thread->backend);
    }
    assay_hessian_free(&group->hessian);
    *group = (struct assay_group){0};
}
