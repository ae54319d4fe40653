#include "models/synth/synth.h"

#include "api/shared/writing.h"
#include "datasets/texts.h"

static int read_blueprint(struct assay_blueprint *blueprint, const struct arguments *args,
                          struct assay_error *err)
{
    struct assay_hparams *hparams = &blueprint->hparams;
    if (assay_blueprint_preset(blueprint, flag_text(args, FLAG_SHAPE, "tiny"), err) != 0)
        return -1;
    hparams->family =
        assay_family_by_name(flag_text(args, FLAG_FAMILY, hparams->family->name), err);
    if (!hparams->family)
        return -1;
    if (hparams->family != blueprint->native && hparams->family->experts != ASSAY_ALWAYS)
        hparams->n_experts = hparams->n_experts_used = 0;
    const struct {
        enum flag flag;
        size_t *size;
    } sizes[] = {
        {FLAG_LAYERS, &hparams->n_layers},     {FLAG_WIDTH, &hparams->hidden_dim},
        {FLAG_FFN, &hparams->ffn_dim},         {FLAG_HEADS, &hparams->n_heads},
        {FLAG_KV_HEADS, &hparams->n_kv_heads}, {FLAG_HEAD_SIZE, &hparams->head_dim},
        {FLAG_VOCAB, &hparams->vocab_size},    {FLAG_CTX, &hparams->n_ctx_train},
        {FLAG_EXPERTS, &hparams->n_experts},   {FLAG_EXPERTS_USED, &hparams->n_experts_used},
    };
    for (size_t i = 0; i < ASSAY_COUNT(sizes); i++)
        if (flag_count(sizes[i].size, args, sizes[i].flag, 1, INT32_MAX, err) != 0)
            return -1;
    if (flag_real(&blueprint->outlier, args, FLAG_OUTLIER, 1, 1e9, err) != 0)
        return -1;
    if (!args->values[FLAG_KV_HEADS] &&
        (assay_has_trait(hparams, ASSAY_NO_GQA) || hparams->n_heads % hparams->n_kv_heads != 0))
        hparams->n_kv_heads = hparams->n_heads;
    return 0;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    struct writing writing = {0};
    struct assay_recipe recipe = {0};
    struct assay_blueprint blueprint;
    struct assay_buffer text = {0};
    struct assay_source *source = NULL;
    struct assay_text_spec spec = read_text_spec(args);
    size_t seed = 1;
    spec.name = flag_text(args, FLAG_TEXT, "sample");
    if (writing_open(&writing, args, err) == 0 &&
        read_recipe(&recipe, args, flag_text(args, FLAG_TYPE, "F16"), err) == 0 &&
        read_blueprint(&blueprint, args, err) == 0 &&
        flag_count(&seed, args, FLAG_SEED, 0, SIZE_MAX, err) == 0 &&
        assay_text_load(&text, spec, err) == 0)
        source =
            assay_synth_open(&blueprint, seed, (struct assay_string){text.data, text.size}, err);
    writing.request.imatrix_optional = true;
    int status = source ? write_model(args, "synth", source, writing.request, &recipe, err) : -1;
    assay_source_close(source);
    assay_buffer_free(&text);
    assay_recipe_free(&recipe);
    writing_close(&writing);
    return status;
}

const struct command command_synth = {
    .name = "synth",
    .usage = "-o OUT [--shape NAME] [-t TYPE]",
    .summary = "Write a seeded random model, with a tokenizer learned from --text (sample)",
    .example = "--shape llama3-8b -t Q8_0 -o llama3-8b.gguf",
    .flags = (const enum flag[]){WRITING_FLAGS,   FLAG_DEVICE,   FLAG_EXPERTS,  FLAG_EXPERTS_USED,
                                 FLAG_TYPE,       FLAG_PURE,     FLAG_DRY_RUN,  FLAG_TEXT,
                                 FLAG_TEXT_FIELD, FLAG_ENCODING, FLAG_RAW,      FLAG_CTX,
                                 FLAG_SHAPE,      FLAG_FAMILY,   FLAG_LAYERS,   FLAG_WIDTH,
                                 FLAG_FFN,        FLAG_HEADS,    FLAG_KV_HEADS, FLAG_HEAD_SIZE,
                                 FLAG_VOCAB,      FLAG_SEED,     FLAG_OUTLIER,  FLAG_END},
    .run = run,
};
