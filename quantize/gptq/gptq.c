#include "quantize/gptq/gptq.h"

#include "quantize/gptq/layer_pass.h"

/* Takes the text through the loaded layer, and adds each group's input to its Hessian. */
static int collect_hessians(const struct assay_layer_pass *pass, struct assay_group *groups,
                            size_t group_count, struct assay_error *err)
{
    for (size_t first = 0, count; first < pass->chunks->count; first += count) {
        struct assay_tap tap = {.last = ASSAY_ROLE_LIMIT};
        count = assay_layer_pass_tile(pass, first);
        if (assay_pass_layer(pass->original, first, count, &tap, err) != 0)
            return -1;
        for (struct assay_group *group = groups; group < groups + group_count; group++)
            if (assay_layer_pass_add_input(pass, group, assay_first_matmul(&tap, group), err) != 0)
                return -1;
    }
    return 0;
}

static int encode_layer(struct assay_layer_pass *pass, const struct assay_stage *stage,
                        struct assay_error *err)
{
    const bool resumed = assay_layer_pass_resume_step(pass, stage);
    if (assay_pass_load(pass->original, stage, err) != 0)
        return -1;

    int status = -1;
    struct assay_group groups[ASSAY_ROLE_LIMIT];
    size_t count = 0;
    enum assay_role role = 0;
    while (!resumed && assay_next_group(&groups[count], &role, &pass->gptq, stage))
        if (assay_group_open(&groups[count++], &pass->gptq, pass->chunks->context, err) != 0)
            goto done;
    if (collect_hessians(pass, groups, count, err) != 0)
        goto done;
    assay_layer_pass_end_turn(pass);
    for (size_t i = 0; i < count; i++) {
        if (assay_group_encode(&groups[i], &pass->gptq, err) != 0)
            goto done;
        assay_group_free(&groups[i]); /* its memory serves the next */
    }
    assay_layer_pass_end_turn(pass);
    status = assay_layer_pass_end_step(pass, err);
done:
    for (size_t i = 0; i < count; i++)
        assay_group_free(&groups[i]);
    return status;
}

int assay_gptq(const struct assay_gptq_context *gptq, const struct assay_chunks *chunks,
               struct assay_error *err)
{
    const struct assay_model *model = gptq->model;
    const char *work = gptq->watch ? "trying types against" : "encoding against";
    int status = -1;
    struct assay_layer_pass pass = {.gptq = *gptq, .chunks = chunks};
    if (assay_layer_pass_open(&pass, work, err) != 0 ||
        assay_layer_pass_embed(&pass, pass.original, err) != 0)
        goto done;
    for (size_t layer = 0; layer < model->hparams.n_layers; layer++)
        if (encode_layer(&pass, &model->layers[layer], err) != 0)
            goto done;
    if (assay_encode_embedding_and_head(&pass, err) != 0)
        goto done;
    if (assay_layer_pass_takes_mtp(&pass) &&
        (encode_layer(&pass, model->mtp_layer, err) != 0 || assay_encode_mtp_head(&pass, err) != 0))
        goto done;
    status = 0;
done:
    assay_layer_pass_close(&pass);
    return status;
}
