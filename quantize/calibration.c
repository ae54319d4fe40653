#include "quantize/calibration.h"

#include "datasets/overlap.h"
#include "quantize/allocate/sizes.h"
#include "quantize/awq.h"
#include "quantize/facts.h"
#include "quantize/gptq/gptq.h"
#include "quantize/gptq/partial_model.h"
#include "quantize/imatrix/collect.h"
#include "quantize/own_text.h"

enum {
    USUAL_CHUNKS = 128,
    USUAL_CONTEXT = 512,
    RESCALING_CHUNKS = 16,
};

bool assay_has_sizes(const struct assay_quantize_job *job)
{
    for (size_t i = 0; i < job->count; i++)
        if (job->outputs[i].asked->budget.name[0] && !job->outputs[i].skipped)
            return true;
    return false;
}

bool assay_encodes_below_8_bits(const struct assay_plan *plan)
{
    for (size_t i = 0; i < plan->source->tensor_count; i++)
        if (assay_plan_encodes(plan, i) &&
            plan->choices[i].type->block_bytes < plan->choices[i].type->block_weights)
            return true;
    return false;
}

bool assay_samples_own_text(const struct assay_quantize_job *job)
{
    return job->model && strcmp(job->request.calibration_text, ASSAY_OWN_TEXT) == 0;
}

size_t assay_calibration_chunks(const struct assay_quantize_job *job)
{
    if (job->chunks.tokens)
        return job->chunks.count;
    return job->request.calibration_chunks ? job->request.calibration_chunks : USUAL_CHUNKS;
}

static bool can_run(const struct assay_source *source)
{
    struct assay_error ignored;
    struct assay_model *model = assay_model_open(source, &ignored);
    const bool can = model != NULL;
    free(model);
    return can;
}

/* Whether a file's own types call for a text. One that would be refused for want of an imatrix
 * does, if the model can make its own. */
static bool needs_text(const struct assay_output *output, const struct assay_quantize_job *job)
{
    if (output->asked->budget.name[0])
        return true;
    if (!job->request.calibrates_unasked || output->params.imatrix)
        return false;
    struct assay_quantize_params params = output->params;
    struct assay_error refusal;
    struct assay_plan plan;
    params.imatrix_optional = true;
    params.strict = false;
    const bool needs =
        assay_plan_make(&plan, job->source, &params, &refusal) == 0 &&
        (plan.lacks_imatrix || (job->has_default_effort && assay_encodes_below_8_bits(&plan)));
    assay_plan_free(&plan);
    return needs && can_run(job->source);
}

/* For a mix at the fast effort a whole text serves, since only an imatrix is made of it. */
static int load_text(struct assay_quantize_job *job, struct assay_error *err)
{
    const struct assay_quantize_request *request = &job->request;
    struct assay_text_spec spec = request->reading;
    spec.name = request->calibration_text;
    if (assay_chunks_load(&job->chunks, spec, &job->source->keys,
                          (struct assay_protocol){.context = request->context,
                                                  .wanted = request->calibration_chunks},
                          err) != 0)
        return -1;
    if (!request->calibration_chunks && job->chunks.count > USUAL_CHUNKS &&
        job->effort > ASSAY_FAST) {
        assay_note("calibrating on the first %d of %zu chunks; --calib-chunks says how many",
                   USUAL_CHUNKS, job->chunks.count);
        job->chunks.count = USUAL_CHUNKS;
    }
    if (request->test && assay_overlap(&job->overlap, request->test, &job->chunks, err) != 0)
        return -1;
    if (job->overlap >= ASSAY_NOTABLE_OVERLAP)
        assay_note("%.0f%% of the text to be measured on is in the calibration text too, which "
                   "will flatter the files",
                   100 * job->overlap);
    return 0;
}

/* Returns whether any output is calibrated. */
static bool choose_outputs(struct assay_quantize_job *job, bool all)
{
    bool any = false;
    for (struct assay_output *output = job->outputs; output < job->outputs + job->count; output++) {
        output->calibrated = all || needs_text(output, job);
        output->params.effort = ASSAY_FAST;
        any |= output->calibrated;
    }
    return any;
}

/* A long context for measuring is no reason to sample millions of tokens. */
static void choose_own_text(struct assay_quantize_job *job)
{
    struct assay_quantize_request *request = &job->request;
    job->has_default_text = true;
    request->calibration_text = ASSAY_OWN_TEXT;
    if (request->calibrates_by_default && !request->calibration_chunks)
        request->context = assay_min(request->context, USUAL_CONTEXT);
}

static int choose_effort(struct assay_quantize_job *job, struct assay_error *err)
{
    const struct assay_quantize_request *request = &job->request;
    job->effort = request->params.effort == ASSAY_USUAL ? ASSAY_NORMAL : request->params.effort;
    if (!job->main_thread)
        return 0;
    if (job->has_default_effort &&
        !assay_gptq_fits(job->model, job->main_thread, assay_calibration_chunks(job),
                         request->context)) {
        assay_note(
            "%s has no room for the Hessians of a layer, so the effort is fast, with an imatrix",
            request->backend->name);
        job->effort = ASSAY_FAST;
    }
    if ((job->effort == ASSAY_FAST && !assay_has_sizes(job)) ||
        job->main_thread->algebra->open(err) == 0)
        return 0;
    if (!job->has_default_effort || assay_has_sizes(job))
        return assay_fail_machine(err, "%s; only --effort fast with a mix does without",
                                  err->message);
    assay_note("%s, so the effort is fast, with an imatrix", err->message);
    job->effort = ASSAY_FAST;
    return 0;
}

int assay_calibration_plan(struct assay_quantize_job *job, struct assay_error *err)
{
    struct assay_quantize_request *request = &job->request;
    const struct assay_quantize_params *asked = &request->params;
    job->has_default_effort = request->calibrates_by_default && asked->effort == ASSAY_USUAL &&
                              !asked->imatrix && !request->calibration_text;
    const bool all = request->calibration_text || asked->effort > ASSAY_FAST ||
                     (request->calibration_chunks && !job->has_default_effort);
    if (asked->imatrix && (all || assay_has_sizes(job)))
        return assay_fail(
            err,
            "--imatrix cannot go with --calib, --calib-chunks, a size or an effort above fast, "
            "which all run the model on a text; assay imatrix --merge joins several");
    if (!choose_outputs(job, all)) {
        if (request->calibration_chunks)
            assay_note(
                "no type is below 8 bits, so nothing is calibrated; --calib self does it anyway");
        return 0;
    }
    if (!request->calibration_text)
        choose_own_text(job);
    job->model = assay_model_open(job->source, err);
    if (!job->model)
        return assay_fail(err, "%s; calibrating has to run the model, but --imatrix serves any",
                          err->message);
    if (choose_effort(job, err) != 0)
        return -1;
    assay_imatrix_add_dataset(&job->imatrix, assay_string_of(request->calibration_text));
    for (struct assay_output *output = job->outputs; output < job->outputs + job->count; output++)
        if (output->calibrated) {
            output->params.effort = job->effort;
            output->params.imatrix = &job->imatrix;
            output->params.imatrix_to_come = true;
        }
    return assay_samples_own_text(job) ? 0 : load_text(job, err);
}

/* Scratch files go beside the output, where there must be room anyway. */
static int scratch_folder(char folder[PATH_MAX], const struct assay_quantize_job *job,
                          struct assay_error *err)
{
    const char *path = job->outputs[0].parts.items[0].path, *temporary = assay_setting("TMPDIR");
    return job->request.where
               ? assay_path(folder, err, "%.*s.", (int)(assay_base_name(path) - path), path)
               : assay_path(folder, err, "%s", temporary ? temporary : "/tmp");
}

static bool encodes_any(const struct assay_plan *plan)
{
    for (size_t i = 0; i < plan->source->tensor_count; i++)
        if (assay_plan_encodes(plan, i))
            return true;
    return false;
}

static bool is_due(const struct assay_output *output)
{
    return output->calibrated && !output->skipped;
}

static const struct assay_model *model_of(const struct assay_output *output,
                                          const struct assay_quantize_job *job)
{
    return output->awq_scaled ? output->awq_scaled : job->model;
}

/* A matrix that keeps its type keeps its bytes. `frozen` has room for each tensor. */
static int awq_scale_for(struct assay_output *output, const struct assay_quantize_job *job,
                         const struct assay_imatrix *imatrix, bool *frozen, struct assay_error *err)
{
    const struct assay_source *source = job->source;
    for (size_t i = 0; i < source->tensor_count; i++)
        frozen[i] = assay_is_quantizable(&source->tensors[i]) &&
                    output->plan.choices[i].type == source->tensors[i].type;
    assay_fingerprint_add(&output->frozen, frozen, source->tensor_count * sizeof *frozen);
    for (const struct assay_output *other = job->outputs; other < output; other++)
        if (other->awq_scaled && strcmp(other->frozen.text, output->frozen.text) == 0) {
            output->awq_scaled = other->awq_scaled;
            return 0;
        }
    output->awq_scaled_source = assay_awq_scale(job->model, imatrix, frozen, err);
    output->awq_scaled =
        output->awq_scaled_source ? assay_model_open(output->awq_scaled_source, err) : NULL;
    return output->awq_scaled ? 0 : -1;
}

static int awq_scale(struct assay_quantize_job *job, struct assay_error *err)
{
    struct assay_imatrix imatrix = {0};
    const struct assay_chunks some =
        assay_chunks_part(job->chunks, 0, assay_min(job->chunks.count, RESCALING_CHUNKS));
    bool *frozen = assay_alloc(job->source->tensor_count, sizeof *frozen, err);
    int status =
        frozen ? assay_calibrate(&imatrix, job->model, &some, job->request.backend, err) : -1;
    for (size_t i = 0; i < job->count && status == 0; i++)
        if (is_due(&job->outputs[i]) && encodes_any(&job->outputs[i].plan))
            status = awq_scale_for(&job->outputs[i], job, &imatrix, frozen, err);
    assay_imatrix_free(&imatrix);
    free(frozen);
    return status;
}

static int choose_sizes(struct assay_quantize_job *job, const char *folder, struct assay_error *err)
{
    const struct assay_chunks some = assay_chunks_part(
        job->chunks, 0,
        job->request.calibration_chunks ? job->chunks.count
                                        : assay_min(job->chunks.count, USUAL_CHUNKS));
    const struct assay_model *measured = NULL;
    struct assay_sensitivity *sensitivities = NULL;
    int status = 0;
    for (struct assay_output *output = job->outputs;
         output < job->outputs + job->count && status == 0; output++) {
        if (!output->asked->budget.name[0] || output->skipped)
            continue;
        if (measured != model_of(output, job)) {
            measured = model_of(output, job);
            free(sensitivities);
            sensitivities = assay_sensitivities(measured, &some, job->main_thread, folder, err);
        }
        status = sensitivities ? assay_size_output(output, job, sensitivities, err) : -1;
    }
    free(sensitivities);
    return status;
}

static struct assay_source *open_partial(const struct assay_output *output,
                                         const struct assay_quantize_job *job, const char *folder,
                                         struct assay_error *err)
{
    const struct assay_plan *plan = &output->plan;
    const struct assay_source *weights = model_of(output, job)->source;
    struct assay_partial_place place = output->partial_place;
    place.folder = place.name ? place.folder : folder;
    assay_fingerprint_add_text(&place.stamp, output->frozen.text);
    assay_fingerprint_add(&place.stamp, job->chunks.tokens,
                          job->chunks.count * job->chunks.context * sizeof(int32_t));
    const struct assay_type **types =
        assay_alloc(weights->tensor_count, sizeof(struct assay_type *), err);
    for (size_t i = 0; types && i < weights->tensor_count; i++)
        types[i] = assay_plan_encodes(plan, i) && !assay_is_idle(weights, &weights->tensors[i])
                       ? plan->choices[i].type
                       : NULL;
    struct assay_source *partial = types ? assay_partial_open(weights, types, place, err) : NULL;
    free((void *)types);
    return partial;
}

/* Gives a partial model to each file that is made of `model` and has none yet, and fills them.
 * `partials` has room for all. */
static int fill_partials_of(const struct assay_model *model, struct assay_quantize_job *job,
                            struct assay_source **partials, const char *folder,
                            struct assay_error *err)
{
    struct assay_gptq_context gptq = {
        .model = model, .main_thread = job->main_thread, .partials = partials};
    for (struct assay_output *output = job->outputs; output < job->outputs + job->count; output++) {
        if (!is_due(output) || output->partial || model_of(output, job) != model ||
            !encodes_any(&output->plan))
            continue;
        partials[gptq.partial_count++] = output->partial = open_partial(output, job, folder, err);
        if (!output->partial)
            return -1;
    }
    if (job->effort < ASSAY_BEST || !assay_can_use_gptaq(model))
        return gptq.partial_count ? assay_gptq(&gptq, &job->chunks, err) : 0;
    const size_t count = gptq.partial_count;
    gptq.partial_count = 1;
    for (; gptq.partials < partials + count; gptq.partials++)
        if (assay_gptaq(&gptq, &job->chunks, job->request.activations, err) != 0)
            return -1;
    return 0;
}

static int fill_partials(struct assay_quantize_job *job, const char *folder,
                         struct assay_error *err)
{
    struct assay_source **partials = assay_alloc(job->count, sizeof(struct assay_source *), err);
    int status = partials ? 0 : -1;
    for (size_t i = 0; i < job->count && status == 0; i++)
        status = fill_partials_of(model_of(&job->outputs[i], job), job, partials, folder, err);
    free((void *)partials);
    return status;
}

int assay_calibration_sample(struct assay_quantize_job *job, struct assay_error *err)
{
    const struct assay_quantize_request *request = &job->request;
    if (job->chunks.tokens)
        return 0;
    if (job->has_default_text)
        assay_note("no --calib TEXT was given, so the model samples its own");
    return assay_sample_chunks(&job->chunks, job->model, assay_calibration_chunks(job),
                               request->context, request->seed, request->backend, err);
}

int assay_calibration_choose(struct assay_quantize_job *job, struct assay_error *err)
{
    const struct assay_quantize_request *request = &job->request;
    const enum assay_effort effort = job->effort;
    char folder[PATH_MAX];
    if (!request->where && !assay_has_sizes(job))
        return 0;
    if (scratch_folder(folder, job, err) != 0 || assay_calibration_sample(job, err) != 0 ||
        (effort == ASSAY_FAST && !job->imatrix.count &&
         assay_calibrate(&job->imatrix, job->model, &job->chunks, request->backend, err) != 0))
        return -1;
    job->imatrix.chunk_count = job->chunks.count;
    for (size_t i = 0; i < job->count; i++)
        job->outputs[i].params.imatrix_to_come = job->outputs[i].calibrated && effort != ASSAY_FAST;
    if (effort == ASSAY_BEST && awq_scale(job, err) != 0)
        return -1;
    return assay_has_sizes(job) ? choose_sizes(job, folder, err) : 0;
}

int assay_calibration_encode(struct assay_quantize_job *job, struct assay_error *err)
{
    const struct assay_quantize_request *request = &job->request;
    char folder[PATH_MAX];
    if (job->effort > ASSAY_FAST && request->where &&
        (scratch_folder(folder, job, err) != 0 || fill_partials(job, folder, err) != 0))
        return -1;
    for (size_t i = 0; i < job->count; i++)
        if (!job->outputs[i].skipped && assay_quantize_replan(&job->outputs[i], job, err) != 0)
            return -1;
    return 0;
}
