#include "eval/check/worker/repeated_layers.h"

static bool are_alike(const struct assay_tensor *a, const struct assay_tensor *b)
{
    if (!a || !b)
        return a == b;
    return a->type == b->type && a->rows == b->rows && a->cols == b->cols;
}

/* What the tensors do not show. */
static bool have_same_structure(const struct assay_layer *a, const struct assay_layer *b)
{
    return a->mixer == b->mixer && a->ffn == b->ffn && a->window == b->window &&
           a->top_k == b->top_k && a->reuses_selection == b->reuses_selection &&
           a->rope == b->rope && a->head_dim == b->head_dim && a->shares_kv == b->shares_kv &&
           a->expert_limit == b->expert_limit && a->dense_limit == b->dense_limit;
}

static bool repeats(const struct assay_model *model, size_t layer, size_t earlier)
{
    const struct assay_stage *a = &model->layers[layer], *b = &model->layers[earlier];
    for (enum assay_role role = 0; role < ASSAY_ROLE_LIMIT; role++)
        if (!are_alike(a->weights[role], b->weights[role]) ||
            !are_alike(a->biases[role], b->biases[role]))
            return false;
    return have_same_structure(&model->hparams.layers[layer], &model->hparams.layers[earlier]);
}

void assay_find_repeated_layers(bool *repeated, const struct assay_model *model)
{
    for (size_t layer = 0; layer < model->hparams.n_layers; layer++) {
        repeated[layer] = false;
        for (size_t earlier = 0; earlier < layer && !repeated[layer]; earlier++)
            repeated[layer] = repeats(model, layer, earlier);
    }
}
