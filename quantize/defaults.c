#include "quantize/defaults.h"

#include "base/progress.h"
#include "engine/caches.h"
#include "kernels/device.h"
#include "quantize/gptq/gptaq.h"
#include "quantize/gptq/layer_fit.h"
#include "quantize/llama_engine/gptq.h"
#include "quantize/plan.h"

enum {
    LONGEST_UNASKED_CONTEXT = 512 /* of a calibration that no option asked for */
};

bool assay_device_decides_effort(const struct assay_quantize_request *request)
{
    const struct assay_quantize_params *asked = &request->params;
    return request->policy == ASSAY_CALIBRATE_BELOW_8_BITS &&
           asked->effort == ASSAY_DEFAULT_EFFORT && !asked->imatrix && !asked->calibration_text;
}

bool assay_calibrates_all(const struct assay_quantize_request *request)
{
    const struct assay_quantize_params *asked = &request->params;
    return asked->calibration_text || asked->effort > ASSAY_FAST ||
           (asked->engine && request->policy != ASSAY_CALIBRATE_BELOW_8_BITS) ||
           (asked->calibration_chunks && !assay_device_decides_effort(request));
}

static bool can_run(const struct assay_source *source)
{
    struct assay_error ignored;
    struct assay_model *model = assay_model_open(source, &ignored);
    const bool can = model != NULL;
    free(model);
    return can;
}

/* A recipe that cannot be planned needs nothing here; planning the job reports why. */
static bool types_need_calibration(const struct assay_quantize_request *request,
                                   const struct assay_source *source,
                                   const struct assay_recipe *recipe)
{
    struct assay_quantize_params lenient = request->params;
    lenient.strict = false;
    const struct assay_plan_input input = {
        .source = source, .params = &lenient, .recipe = recipe, .imatrix_optional = true};
    struct assay_error ignored;
    struct assay_plan plan;
    bool needs = false;
    if (assay_plan_make(&plan, input, &ignored) == 0)
        needs = plan.lacks_imatrix ||
                (assay_device_decides_effort(request) && assay_plan_encodes_below_8_bits(&plan));
    assay_plan_free(&plan);
    return needs;
}

bool assay_calibrates_for(const struct assay_quantize_request *request,
                          const struct assay_source *source, const struct assay_recipe *recipe)
{
    if (assay_calibrates_all(request) || assay_is_sized(recipe))
        return true;
    if (request->policy == ASSAY_CALIBRATE_IF_ASKED || request->params.imatrix)
        return false;
    return types_need_calibration(request, source, recipe) &&
           (request->params.engine || can_run(source));
}

struct assay_quantize_params assay_calibrated_params(const struct assay_quantize_request *request)
{
    struct assay_quantize_params params = request->params;
    if (params.effort == ASSAY_DEFAULT_EFFORT)
        params.effort = ASSAY_NORMAL;
    if (params.calibration_text)
        return params;
    params.calibration_text = ASSAY_OWN_TEXT;
    /* `run` measures at the same context, and a long one is no reason to sample millions of tokens.
     */
    if (request->policy == ASSAY_CALIBRATE_BELOW_8_BITS && !params.calibration_chunks)
        params.context = assay_min(params.context, LONGEST_UNASKED_CONTEXT);
    return params;
}

/* The residual stream of the whole text stays in memory, and twice for GPTAQ. If the experts would
 * be uploaded for every tile, a longer text takes too long. */
void assay_lengthen_default_text(struct assay_calibration *calibration,
                                 struct assay_pool_thread *main_thread)
{
    const struct assay_quantize_params *params = calibration->params;
    if (params->calibration_chunks || params->engine || params->effort == ASSAY_FAST ||
        assay_is_cpu(main_thread->backend))
        return;
    const size_t context = assay_max(params->context, LONGEST_UNASKED_CONTEXT),
                 joined = assay_dropping_context(&calibration->model->hparams, params->context),
                 length = assay_max(joined, params->context);
    struct assay_layer_work work = {
        calibration->model, main_thread, .context = length,
        .partial_passes = assay_wants_gptaq(params, calibration->model, main_thread->backend),
        .activations = assay_gptaq_activations(params)};
    for (size_t count = ASSAY_GPU_CALIBRATION_CHUNKS * LONGEST_UNASKED_CONTEXT / context;
         count > calibration->wanted; count /= 2) {
        work.chunks = assay_ceil_div(count * params->context, length) + 1;
        if (assay_layer_work_fits(&work) &&
            main_thread->backend->limits.holding != ASSAY_EXPERTS_STREAMED)
            calibration->wanted = count;
    }
}

size_t assay_joined_context(const struct assay_quantize_request *request,
                            const struct assay_calibration *calibration)
{
    const size_t context = calibration->params->context;
    if (request->context_given && context == request->params.context)
        return 0;
    const size_t joined = assay_dropping_context(&calibration->model->hparams, context);
    /* A longer default text does not count, since the answer must not depend on the device. */
    if (joined <= assay_min(assay_calibration_chunk_count(calibration),
                            assay_chunks_asked(calibration->params)) *
                      context)
        return joined;
    assay_note("the calibration text is too short to reach beyond %zu keys, where the model starts "
               "to drop some",
               assay_most_keys_kept(&calibration->model->hparams));
    return 0;
}

struct assay_quantize_params assay_uncalibrated_params(const struct assay_quantize_request *request)
{
    struct assay_quantize_params params = request->params;
    params.effort = ASSAY_FAST;
    return params;
}

static bool gptq_fits(const struct assay_quantize_params *params, const struct assay_model *model,
                      struct assay_pool_thread *main_thread)
{
    const size_t limit = main_thread->backend->memory_limit;
    if (params->engine)
        return !limit || assay_engine_gptq_bytes(model->source, main_thread) <= limit;
    return assay_layer_work_fits(&(struct assay_layer_work){
        model, main_thread, assay_joined_count(params, assay_chunks_asked(params)),
        .context = assay_max(params->context, params->joined_context)});
}

int assay_fit_effort(struct assay_quantize_params *params,
                     const struct assay_quantize_request *request, const struct assay_model *model,
                     struct assay_pool_thread *main_thread, bool has_sizes, struct assay_error *err)
{
    const bool device_decides = assay_device_decides_effort(request);
    if (device_decides && !gptq_fits(params, model, main_thread)) {
        assay_note(
            "%s has no room for the Hessians of a layer, so the effort is fast, with an imatrix",
            request->backend->name);
        params->effort = ASSAY_FAST;
    }
    if (params->effort == ASSAY_FAST && !has_sizes)
        return 0;
    if (params->engine && !gptq_fits(params, model, main_thread))
        return assay_fail_machine(
            err,
            "the Hessians need at least %zu MiB of %s; use --device cpu, or --effort fast with a "
            "mix",
            assay_ceil_div(assay_engine_gptq_bytes(model->source, main_thread), 1 << 20),
            request->backend->name);
    if (main_thread->algebra->open(err) == 0)
        return 0;
    if (!device_decides || has_sizes)
        return assay_fail_machine(err, "%s; only --effort fast with a mix does without",
                                  err->message);
    assay_note("%s, so the effort is fast, with an imatrix", err->message);
    params->effort = ASSAY_FAST;
    return 0;
}
