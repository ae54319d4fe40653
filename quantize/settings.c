#include "quantize/settings.h"

#include "base/version.h"
#include "eval/identity.h"
#include "eval/llama_engine/identity.h"
#include "quantize/calibration.h"

/* The members of the params that this file reads by name: pointers, whose content is hashed, and
 * values that affect only some files. Every other byte of the struct is hashed as it is. */
#define MEMBER(name)                                                                               \
    {                                                                                              \
        offsetof(struct assay_quantize_params, name),                                              \
            sizeof((struct assay_quantize_params *)0)->name                                        \
    }
/* NOLINTBEGIN(bugprone-sizeof-expression): the sizes of the pointers are meant */
static const struct {
    size_t offset, size;
} named_members[] = {
    MEMBER(recipe),
    MEMBER(edits),
    MEMBER(split),
    MEMBER(imatrix),
    MEMBER(imatrix_name),
    MEMBER(calibration_text),
    MEMBER(reading), /* counts through the tokens that were read */
    MEMBER(calibration_chunks),
    MEMBER(context),
    MEMBER(seed),
    MEMBER(engine),
    MEMBER(effort),
    MEMBER(activations),
    MEMBER(allow_requantize),
    MEMBER(hadamard), /* the calibration text does not depend on it */
    MEMBER(strict),   /* only decides whether a file is refused */
};
/* NOLINTEND(bugprone-sizeof-expression) */

/* Adds the other members, and returns true, unless they are all zero. */
static bool add_other_members(struct assay_fingerprint *print,
                              const struct assay_quantize_params *params)
{
    static const unsigned char zeros[sizeof *params];
    unsigned char bytes[sizeof *params];
    memcpy(bytes, params, sizeof bytes);
    for (size_t i = 0; i < ASSAY_COUNT(named_members); i++)
        memset(bytes + named_members[i].offset, 0, named_members[i].size);
    if (memcmp(bytes, zeros, sizeof bytes) == 0)
        return false;
    assay_fingerprint_add(print, bytes, sizeof bytes);
    return true;
}

/* The names of the texts count, since a file records them. */
static void add_imatrix(struct assay_fingerprint *print, const struct assay_imatrix *imatrix)
{
    const uint64_t sizes[] = {imatrix->chunk_count, imatrix->chunk_size};
    assay_fingerprint_add(print, imatrix->datasets.bytes.data, imatrix->datasets.bytes.size);
    assay_fingerprint_add(print, sizes, sizeof sizes);
    for (size_t i = 0; i < imatrix->count; i++) {
        const struct assay_importance *entry = &imatrix->entries[i];
        assay_fingerprint_add_text(print, entry->name);
        assay_fingerprint_add(print, entry->sums,
                              entry->matrices * (entry->cols + 1) * sizeof *entry->sums);
    }
}

/* The default number of chunks depends on the device, and a file serves whichever device made it.
 * So the default is told from any number that is asked for, and covers all that a GPU would take.
 */
static void add_text(struct assay_fingerprint *print, const struct assay_quantize_params *params,
                     struct assay_chunks text)
{
    if (!params->calibration_chunks && params->effort > ASSAY_FAST &&
        text.available > ASSAY_DEFAULT_CALIBRATION_CHUNKS) {
        text.count = assay_min(text.available, ASSAY_GPU_CALIBRATION_CHUNKS);
        assay_fingerprint_add_text(print, "default");
    }
    assay_fingerprint_add_chunks(print, &text);
}

struct assay_fingerprint assay_calibration_fingerprint(const struct assay_quantize_params *params,
                                                       const struct assay_file_inputs *inputs)
{
    struct assay_fingerprint print = inputs->model;
    assay_fingerprint_add_text(&print, assay_version_text);
    assay_fingerprint_add_text(&print, assay_commit);
    assay_fingerprint_add_text(&print, params->imatrix_name);

    struct assay_imatrix uncollected = {0};
    if (params->calibration_text)
        assay_imatrix_add_dataset(&uncollected, assay_string_of(params->calibration_text));
    add_imatrix(&print, params->imatrix ? params->imatrix : &uncollected);
    assay_imatrix_free(&uncollected);

    if (assay_samples_own_text(params)) {
        const uint64_t sampling[] = {params->seed, params->calibration_chunks, params->context};
        assay_fingerprint_add(&print, sampling, sizeof sampling);
    } else if (params->calibration_text) {
        add_text(&print, params, *inputs->text);
    }
    if (params->calibration_text && params->engine)
        assay_fingerprint_add_text(&print, assay_engine_fingerprint(params->engine).text);
    add_other_members(&print, params);
    return print;
}

static json_t *recipe_json(const struct assay_recipe *recipe)
{
    struct assay_buffer text = {0};
    json_t *value = NULL;
    assay_buffer_puts(&text, recipe->budget.name);
    if (assay_is_sized(recipe) && recipe->fast_on_cpu)
        assay_buffer_puts(&text, " fast on a CPU\n");
    assay_recipe_print(&text, recipe);
    if (!text.failed)
        value = assay_json_string((struct assay_string){text.data, text.size});
    assay_buffer_free(&text);
    return value;
}

static json_t *split_json(struct assay_split split)
{
    return json_pack("[II O*]", (json_int_t)split.most_bytes, (json_int_t)split.most_tensors,
                     split.always ? json_true() : NULL);
}

/* A size leaves a quantized matrix as it is, unless it may be requantized. Any other recipe is
 * then refused. */
static bool allocates_requantizing(const struct assay_quantize_params *params,
                                   const struct assay_source *source)
{
    if (!params->allow_requantize || !assay_is_sized(params->recipe))
        return false;
    for (size_t i = 0; i < source->tensor_count; i++)
        if (assay_is_quantized(source->tensors[i].type))
            return true;
    return false;
}

/* At the fast effort a whole text is read whether or not all its chunks were asked for. But only
 * if they were do the sensitivities use more than the default number. */
static bool allocates_on_whole_text(const struct assay_quantize_params *params,
                                    const struct assay_chunks *text)
{
    if (!assay_is_sized(params->recipe) || params->effort != ASSAY_FAST ||
        !params->calibration_chunks || assay_samples_own_text(params))
        return false;
    return text->count == text->available && text->count > ASSAY_DEFAULT_CALIBRATION_CHUNKS;
}

json_t *assay_file_settings(const struct assay_quantize_params *params,
                            const struct assay_file_inputs *inputs)
{
    const struct assay_fingerprint calibration = assay_calibration_fingerprint(params, inputs);
    struct assay_fingerprint others = {0};
    const bool is_weighted = params->imatrix || params->calibration_text;
    const bool rounds_activations = assay_is_sized(params->recipe) || params->effort == ASSAY_BEST;
    const bool has_others = add_other_members(&others, params);
    const bool uses_build = params->calibration_text && params->engine;
    const struct assay_fingerprint build =
        uses_build ? assay_engine_fingerprint(params->engine) : (struct assay_fingerprint){0};

    /* Run folders hold these names in this order. A setting that was added later is absent where it
     * has no effect, so that such folders stay valid. */
    /* clang-format off */
    return json_pack("{s[ss?] ss ss ss* ss? so ss? so so sO* sO* ss* sO*}",
        "build of assay", assay_version_text, assay_commit,
        "metadata of the model", inputs->model.text,
        "effort", assay_effort_names[params->effort],
        "engine", uses_build ? build.text : NULL,
        "calibration", is_weighted ? calibration.text : NULL,
        "recipe", recipe_json(params->recipe),
        "activations", rounds_activations ? assay_activations_names[params->activations] : NULL,
        "split", split_json(params->split),
        "metadata", params->edits ? json_deep_copy(params->edits) : json_object(),
        "permission to requantize", allocates_requantizing(params, inputs->source) ? json_true() : NULL,
        "number of calibration chunks", allocates_on_whole_text(params, inputs->text) ? json_true() : NULL,
        "set of other options", has_others ? others.text : NULL,
        "rotation", params->hadamard ? json_true() : NULL);
    /* clang-format on */
}

struct assay_fingerprint assay_settings_fingerprint(const json_t *settings)
{
    struct assay_fingerprint print = {0};
    char *text = json_dumps(settings, JSON_COMPACT);
    assay_fingerprint_add_text(&print, text);
    free(text);
    return print;
}

/* The first member of `a` that `b` lacks, or has with another value. */
static const char *first_difference(const json_t *a, const json_t *b)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)a, name, value)
        if (!json_equal(value, json_object_get(b, name)))
            return name;
    return NULL;
}

const char *assay_changed_setting(const json_t *before, const json_t *now)
{
    const char *name = first_difference(now, before);
    return name ? name : first_difference(before, now);
}
