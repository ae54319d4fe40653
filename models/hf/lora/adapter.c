#include "models/hf/lora/adapter.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "models/hf/caveats.h"
#include "models/hf/decoding.h"
#include "models/hf/lora/settings.h"

/* The endings of A and of B, for a linear layer and for an embedding. */
static const char *const factors[][2] = {{".lora_A.weight", ".lora_B.weight"},
                                         {".lora_embedding_A", ".lora_embedding_B"}};

struct opening {
    struct assay_lora *lora;
    const struct assay_config *config;
    json_t *settings;
    struct assay_map by_name;
    struct assay_error *err;
};

static const char *without_prefix(const char *name)
{
    static const char prefix[] = "base_model.model.";
    return name + (assay_starts_with(name, prefix) ? strlen(prefix) : 0);
}

static void cut_out(char *name, const char *part)
{
    char *start = strstr(name, part);
    if (start)
        memmove(start, start + strlen(part), strlen(start + strlen(part)) + 1);
}

/* Sets `*change` to a new change to the base's tensor `name`, or to NULL if that is left out. */
static int add_change(struct assay_lora_change **change, struct opening *job,
                      const struct assay_stored *stored, const char *name)
{
    struct assay_destination to = {0};
    const enum assay_disposition disposition = assay_disposition_of(&to, name, job->config);
    *change = NULL;
    if (disposition == ASSAY_UNKNOWN || to.packed)
        return assay_fail(job->err, "the adapter's tensor %s has no place in the family %s",
                          stored->name, job->config->hparams.family->name);
    if (disposition != ASSAY_CONVERTED) {
        job->lora->left_out++;
        job->lora->changes_projector |= disposition == ASSAY_NOT_OF_TEXT;
        return 0;
    }
    *change = &job->lora->changes[job->lora->count++];
    **change = (struct assay_lora_change){.to = to, .stored = stored};
    return 0;
}

static float *load_matrix(const struct opening *job, const struct assay_stored *stored,
                          bool transposed)
{
    struct assay_decoding decoding = {.files = &job->lora->weights,
                                      .stored = stored,
                                      .encoding = &(struct assay_encoding){0},
                                      .err = job->err};
    const float *x = assay_decode_stored(&decoding, 0, stored->values);
    float *out = x ? assay_alloc(stored->values, sizeof *out, job->err) : NULL;
    bool finite = true;
    for (size_t i = 0; out && i < stored->values; i++) {
        out[transposed ? i % stored->cols * stored->rows + i / stored->cols : i] = x[i];
        finite &= isfinite(x[i]) != 0;
    }
    assay_decoding_free(&decoding);
    if (finite)
        return out;
    free(out);
    assay_fail(job->err, "%s holds a value that is not finite", stored->name);
    return NULL;
}

/* An embedding and GPT-2's Conv1D are stored [in, out], so B A is added to them transposed. MLA's
 * keys are transposed only by their conversion, which takes them from a larger matrix. */
static bool is_stored_transposed(const struct assay_name_rule *rule)
{
    return assay_roles[rule->role].form == ASSAY_LOOKUP ||
           (rule->transform && rule->transform->transposed && !rule->transform->stored_values);
}

static int add_update(struct opening *job, const struct assay_stored *a,
                      const struct assay_stored *b, const char *module)
{
    char name[ASSAY_STORED_NAME_BYTES + 8];
    struct assay_lora_change *change;
    snprintf(name, sizeof name, "%s.weight", module);
    if (add_change(&change, job, a, name) != 0)
        return -1;
    if (!change)
        return 0;
    const enum assay_form form = assay_roles[change->to.rules->role].form;
    if (a->dims != 2 || b->dims != 2 || !a->values || !b->values || a->rows != b->cols ||
        (form != ASSAY_MATRIX && form != ASSAY_LOOKUP))
        return assay_fail(job->err, "%s and %s are not the factors of a matrix", a->name, b->name);
    const bool transposed = is_stored_transposed(change->to.rules);
    struct assay_lora_update *update = &change->update;
    update->rank = a->rows;
    update->rows = transposed ? a->cols : b->rows;
    update->cols = transposed ? b->rows : a->cols;
    update->left = load_matrix(job, transposed ? a : b, transposed);
    update->right = update->left ? load_matrix(job, transposed ? b : a, transposed) : NULL;
    if (!update->right)
        return -1;
    return assay_lora_scale(&update->scale, job->settings, module, update->rank, job->err);
}

/* `stored` has the name `endings[side]`. A's turn adds the update. */
static int add_factor(struct opening *job, const struct assay_stored *stored,
                      const char *const endings[2], size_t side)
{
    char name[ASSAY_STORED_NAME_BYTES];
    const size_t stem = strlen(stored->name) - strlen(endings[side]);
    memcpy(name, stored->name, sizeof name);
    snprintf(name + stem, sizeof name - stem, "%s", endings[1 - side]);
    const int32_t other = assay_map_find(&job->by_name, assay_string_of(name));
    if (other < 0)
        return assay_fail(job->err, "the tensor %s is missing", name);
    if (side == 1)
        return 0;
    name[stem] = '\0';
    return add_update(job, stored, &job->lora->weights.tensors[other], without_prefix(name));
}

static int add_tensor(struct opening *job, const struct assay_stored *stored)
{
    for (size_t i = 0; i < ASSAY_COUNT(factors); i++)
        for (size_t side = 0; side < 2; side++)
            if (assay_ends_with(stored->name, factors[i][side]))
                return add_factor(job, stored, factors[i], side);
    char name[ASSAY_STORED_NAME_BYTES];
    struct assay_lora_change *change;
    snprintf(name, sizeof name, "%s", without_prefix(stored->name));
    cut_out(name, ".base_layer");
    cut_out(name, ".modules_to_save");
    return add_change(&change, job, stored, name);
}

static int add_tensors(struct opening *job)
{
    struct assay_lora *lora = job->lora;
    const struct assay_safetensors *weights = &lora->weights;
    lora->changes = assay_alloc(weights->count + 1, sizeof *lora->changes, job->err);
    if (!lora->changes || assay_map_init(&job->by_name, weights->count, job->err) != 0)
        return -1;
    for (size_t i = 0; i < weights->count; i++) {
        const struct assay_stored *stored = &weights->tensors[i];
        if (!stored->type && !stored->is_double)
            return assay_fail(job->err, "%s holds %s, but an adapter's tensors must be floats",
                              stored->name, stored->dtype);
        assay_map_add(&job->by_name, assay_string_of(stored->name), (int32_t)i);
    }
    for (size_t i = 0; i < weights->count; i++)
        if (add_tensor(job, &weights->tensors[i]) != 0)
            return -1;
    return lora->count ? 0 : assay_fail(job->err, "the adapter changes nothing in the text model");
}

int assay_lora_open(struct assay_lora *lora, const char *folder, const struct assay_config *config,
                    struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/%s", folder, ASSAY_LORA_WEIGHTS) != 0)
        return -1;
    if (!assay_exists(path))
        return assay_fail(err, "%s is missing; PyTorch's .bin files are not supported", path);
    struct opening job = {lora, config, assay_lora_settings_load(folder, err), {0}, err};
    int status = -1;
    if (job.settings &&
        assay_safetensors_open(&lora->weights, folder, ASSAY_LORA_WEIGHTS, err) == 0)
        status = add_tensors(&job);
    lora->alpha = assay_lora_alpha(job.settings);
    assay_map_free(&job.by_name);
    json_decref(job.settings);
    return status;
}

void assay_lora_close(struct assay_lora *lora)
{
    for (size_t i = 0; i < lora->count; i++) {
        free(lora->changes[i].update.left);
        free(lora->changes[i].update.right);
    }
    free(lora->changes);
    assay_safetensors_close(&lora->weights);
}

void assay_lora_describe(struct assay_source *source, const struct assay_lora *lora,
                         const char *folder)
{
    char path[PATH_MAX];
    struct assay_error ignored; /* the file has been read */
    assay_add_weight_files(source, &lora->weights);
    if (assay_path(path, &ignored, "%s/%s", folder, ASSAY_LORA_SETTINGS) == 0)
        assay_source_add_file(source, path);
    source->adapted_projector = lora->changes_projector;
    if (lora->left_out)
        assay_add_caveat(&source->keys,
                         "The adapter's changes to %zu tensors that the text model does not use "
                         "are left out.",
                         lora->left_out);
}

bool assay_lora_unties(const struct assay_lora *lora)
{
    for (size_t i = 0; i < lora->count; i++) {
        const enum assay_role role = lora->changes[i].to.rules->role;
        if (role == ASSAY_TOKEN_EMBD || role == ASSAY_OUTPUT)
            return true;
    }
    return false;
}

void assay_lora_apply(float *restrict x, const struct assay_lora_update *update, size_t first,
                      size_t count)
{
    const float *left = update->left + first / update->cols * update->rank;
    for (size_t k = 0; k < update->rank; k++) {
        const float *right = update->right + k * update->cols + first % update->cols,
                    factor = (float)(update->scale * (double)left[k]);
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            x[i] += factor * right[i];
    }
}
