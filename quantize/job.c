#include "quantize/job.h"

#include "base/progress.h"
#include "eval/llama_engine/loading.h"
#include "eval/llama_engine/session.h"
#include "quantize/allocate/sizes.h"
#include "quantize/defaults.h"
#include "quantize/distil/outputs.h"
#include "quantize/facts.h"
#include "quantize/gptq/outputs.h"
#include "quantize/imatrix/file.h"
#include "quantize/llama_engine/kept.h"
#include "quantize/rescaling.h"
#include "quantize/rotation.h"
#include "quantize/scaling.h"

/* Refuses what cannot be done through a llama.cpp build. */
static int check_engine(const struct assay_quantize_params *params, struct assay_error *err)
{
    if (params->effort == ASSAY_BEST)
        return assay_fail(err,
                          "--effort best rescales and reruns single layers, which only assay's "
                          "own engine can do; with --engine, use --effort normal");
    return assay_session_check(params->engine, (struct assay_kv){0}, err);
}

/* Makes the rotated view the job's source. */
static int rotate(struct assay_quantize_job *job, struct assay_error *err)
{
    const struct assay_quantize_params *params = &job->request.params;
    const char *key;
    json_t *value;
    if (params->imatrix)
        return assay_fail(err,
                          "--hadamard cannot go with --imatrix, whose columns are those of the "
                          "unrotated model; give --calib TEXT, with --effort fast if need be");
    if (params->engine)
        return assay_fail(err, "--hadamard cannot go with --engine, since a build that does not "
                               "rotate would calibrate on nonsense; assay's own engine runs every "
                               "family that can be rotated");
    json_object_foreach ((json_t *)params->edits, key, value)
        if (assay_starts_with(key, ASSAY_HADAMARD_PREFIX))
            return assay_fail(err, "--hadamard decides the key %s, so it cannot be changed", key);
    job->source = job->rotated = assay_rotation_open(job->source, err);
    return job->rotated ? 0 : -1;
}

/* Decides which outputs are calibrated and, if any is, on what text and at what effort. */
static int plan_calibration(struct assay_quantize_job *job, const struct assay_recipe *recipes,
                            struct assay_error *err)
{
    const struct assay_quantize_request *request = &job->request;
    struct assay_quantize_params *params = &job->shared_params;
    bool has_sizes = false;
    for (size_t i = 0; i < job->count; i++) {
        has_sizes |= assay_is_sized(&recipes[i]);
        job->outputs[i].is_calibrated = assay_calibrates_for(request, job->source, &recipes[i]);
        job->calibrates |= job->outputs[i].is_calibrated;
    }
    if (!job->calibrates) {
        if (request->params.calibration_chunks)
            assay_note(
                "no type is below 8 bits, so nothing is calibrated; --calib self does it anyway");
        *params = assay_uncalibrated_params(request);
        return 0;
    }
    if (request->params.imatrix)
        return assay_fail(
            err,
            "--imatrix cannot go with --calib, --calib-chunks, a size or an effort above fast, "
            "which all run the model on a text; assay imatrix --merge joins several");

    *params = assay_calibrated_params(request);
    if (assay_calibration_open(&job->calibration, job->source, params, err) != 0)
        return -1;
    if (job->main_thread)
        assay_lengthen_default_text(&job->calibration, job->main_thread);
    if (job->rotated)
        job->calibration.sampled_model = assay_unrotated_model(job->rotated);
    if (!assay_samples_own_text(params) && assay_calibration_read_text(&job->calibration, err) != 0)
        return -1;
    params->joined_context = (uint32_t)assay_joined_context(request, &job->calibration);
    if (!job->main_thread)
        return 0;
    return assay_fit_effort(params, request, job->calibration.model, job->main_thread, has_sizes,
                            err);
}

/* Gives the output the view of the source that its types call for, if they call for one. */
static int rescale(struct assay_output *output, const struct assay_quantize_job *job,
                   struct assay_error *err)
{
    struct assay_plan plan;
    int status = assay_plan_make(&plan, output->plan_input, err);
    if (status == 0)
        status = assay_rescaling_open(&output->rescaled, &plan, err);
    assay_plan_free(&plan);
    if (status != 0 || !output->rescaled)
        return status;
    const struct assay_output *first = job->outputs;
    while (!first->rescaled || first->is_calibrated != output->is_calibrated ||
           !assay_rescalings_agree(first->rescaled, output->rescaled))
        first++;
    output->owns_rescaled = first == output;
    if (!output->owns_rescaled) {
        assay_source_close(output->rescaled);
        output->rescaled = first->rescaled;
        output->rescaled_model = first->rescaled_model;
    }
    output->plan_input.source = output->rescaled;
    if (!output->owns_rescaled || !output->is_calibrated)
        return 0;
    output->rescaled_model = assay_engine_model(output->params.engine, output->rescaled, err);
    return output->rescaled_model ? 0 : -1;
}

static int plan_output(struct assay_output *output, const struct assay_quantize_job *job,
                       const struct assay_recipe *recipe, struct assay_error *err)
{
    const struct assay_quantize_request *request = &job->request;
    struct assay_plan_input *input = &output->plan_input;
    output->params =
        output->is_calibrated ? job->shared_params : assay_uncalibrated_params(request);
    output->params.recipe = recipe;
    output->request = request;
    output->main_thread = job->main_thread;
    *input = (struct assay_plan_input){.source = job->source,
                                       .rotated = job->rotated,
                                       .params = &output->params,
                                       .recipe = recipe,
                                       .kept = &job->kept,
                                       .imatrix_optional = request->imatrix_optional,
                                       .dry_run = request->dry_run};
    if (output->is_calibrated) {
        input->weighting = ASSAY_BY_CALIBRATION;
        input->imatrix = &job->calibration.imatrix;
    } else if (output->params.imatrix) {
        input->weighting = ASSAY_BY_IMATRIX;
        input->imatrix = output->params.imatrix;
    }
    /* As in llama-quantize, a dry run shows a plan for which the real run would want an imatrix. */
    if (request->dry_run && !request->params.imatrix)
        input->imatrix_optional = true;
    if (rescale(output, job, err) != 0)
        return -1;
    return assay_is_sized(recipe) ? assay_plan_smallest(output, err)
                                  : assay_plan_output(output, err);
}

/* Scratch files go beside the output, where there must be room anyway. */
static int find_scratch_folder(struct assay_quantize_job *job, struct assay_error *err)
{
    if (job->request.dry_run) {
        const char *temporary = assay_setting("TMPDIR");
        return assay_path(job->scratch_folder, err, "%s", temporary ? temporary : "/tmp");
    }
    const char *path = job->outputs[0].parts.items[0].path;
    return assay_path(job->scratch_folder, err, "%.*s.", (int)(assay_base_name(path) - path), path);
}

static int check_paths(const struct assay_quantize_job *job, struct assay_error *err)
{
    const char *path = job->request.path;
    if (assay_ends_with(path, "/") && assay_make_folder(path, err) != 0)
        return -1;
    for (size_t i = 0; i < job->count; i++)
        if (assay_check_output_paths(&job->outputs[i], err) != 0)
            return -1;
    return 0;
}

int assay_quantize_plan(struct assay_quantize_job *job, const struct assay_source *source,
                        const struct assay_quantize_request *request,
                        const struct assay_recipe *recipes, size_t count, struct assay_error *err)
{
    *job = (struct assay_quantize_job){.source = source,
                                       .request = *request,
                                       .outputs = assay_alloc(count, sizeof *job->outputs, err)};
    if (!job->outputs)
        return -1;
    job->count = count;
    if (source->tensor_count == 0)
        return assay_fail(err, "%s holds no tensors", source->name);
    if (request->params.hadamard && rotate(job, err) != 0)
        return -1;
    if (request->params.engine && check_engine(&request->params, err) != 0)
        return -1;
    if (request->backend) {
        job->main_thread = assay_pool_open(request->backend, err);
        if (!job->main_thread)
            return -1;
    }
    if (plan_calibration(job, recipes, err) != 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        if (plan_output(&job->outputs[i], job, &recipes[i], err) != 0)
            return -1;
    if (!request->dry_run && check_paths(job, err) != 0)
        return -1;
    return find_scratch_folder(job, err);
}

/* What one call of assay_quantize_run has to do. */
struct work {
    struct assay_quantize_job *job;
    const struct assay_quantize_store *store;
    struct assay_output **wanted, **calibrated; /* the second are among the first */
    size_t wanted_count, calibrated_count;
    bool has_sizes;
};

static int list_work(struct work *work, struct assay_error *err)
{
    const struct assay_quantize_job *job = work->job;
    const struct assay_quantize_store *store = work->store;
    work->wanted = assay_alloc(job->count, sizeof(struct assay_output *), err);
    work->calibrated = assay_alloc(job->count, sizeof(struct assay_output *), err);
    if (!work->wanted || !work->calibrated)
        return -1;
    for (size_t i = 0; i < job->count; i++) {
        struct assay_output *output = &job->outputs[i];
        output->partial_place.folder = job->scratch_folder;
        if (store->wants_output && !store->wants_output(store->context, i, &output->partial_place))
            continue;
        work->wanted[work->wanted_count++] = output;
        if (output->is_calibrated)
            work->calibrated[work->calibrated_count++] = output;
        work->has_sizes |= assay_is_sized(output->params.recipe);
    }
    return 0;
}

/* Asks the build what must stay as it is in an architecture that we lack, and plans by that. */
static int keep_what_build_needs(const struct work *work, struct assay_error *err)
{
    struct assay_quantize_job *job = work->job;
    const struct assay_llama_engine *engine = job->request.params.engine;
    if (!engine || !work->wanted_count || assay_is_of_known_family(job->source))
        return 0;
    if (assay_find_kept(&job->kept, engine, job->source, err) != 0)
        return -1;
    for (size_t i = 0; job->kept.size && i < work->wanted_count; i++) {
        struct assay_output *output = work->wanted[i];
        const int status = assay_is_sized(output->params.recipe) ? assay_plan_smallest(output, err)
                                                                 : assay_plan_output(output, err);
        if (status != 0)
            return -1;
    }
    return 0;
}

static int get_own_text(const struct work *work, struct assay_error *err)
{
    struct assay_quantize_job *job = work->job;
    const struct assay_quantize_store *store = work->store;
    if (store->load_text && store->load_text(store->context, &job->calibration))
        return 0;
    if (!job->request.params.calibration_text)
        assay_note("no --calib TEXT was given, so the model samples its own");
    if (assay_calibration_sample_text(&job->calibration, job->request.backend, err) != 0)
        return -1;
    return store->save_text ? store->save_text(store->context, &job->calibration, err) : 0;
}

static int get_imatrix(const struct work *work, struct assay_error *err)
{
    struct assay_calibration *calibration = &work->job->calibration;
    const struct assay_quantize_store *store = work->store;
    if (store->imatrix_path) {
        assay_imatrix_free(&calibration->imatrix); /* the file names the text too */
        return assay_imatrix_read(&calibration->imatrix, store->imatrix_path, err);
    }
    if (assay_calibration_collect(calibration, work->job->request.backend, err) != 0)
        return -1;
    return store->save_imatrix ? store->save_imatrix(store->context, &calibration->imatrix, err)
                               : 0;
}

/* Above the fast effort only the text is needed here: GPTQ collects its Hessians layer by layer. */
static int calibrate(const struct work *work, struct assay_error *err)
{
    struct assay_calibration *calibration = &work->job->calibration;
    const bool uses_imatrix = calibration->params->effort == ASSAY_FAST;
    if (assay_samples_own_text(calibration->params) && get_own_text(work, err) != 0)
        return -1;
    if (assay_calibration_join(calibration, err) != 0)
        return -1;
    if ((uses_imatrix || work->store->save_imatrix) && get_imatrix(work, err) != 0)
        return -1;
    calibration->imatrix.chunk_count = calibration->chunks.count;
    for (size_t i = 0; i < work->calibrated_count; i++) {
        work->calibrated[i]->has_own_text = assay_samples_own_text(calibration->params);
        work->calibrated[i]->has_own_chat = calibration->has_chat;
    }
    for (size_t i = 0; uses_imatrix && i < work->calibrated_count; i++)
        work->calibrated[i]->plan_input.weighting = ASSAY_BY_IMATRIX;
    return 0;
}

static int write_output(const struct work *work, struct assay_output *output,
                        struct assay_error *err)
{
    const struct assay_quantize_job *job = work->job;
    const struct assay_quantize_store *store = work->store;
    assay_plan_warn(&output->plan);
    if (job->request.dry_run)
        return 0;
    output->parts.freed_bytes = assay_partial_drain(output->partial, output->partial_place.folder);
    if (store->write_output) {
        if (store->write_output(store->context, (size_t)(output - job->outputs)))
            assay_partial_discard(output->partial);
        return 0;
    }
    if (assay_write_output(output, err) != 0)
        return -1;
    if (job->request.policy != ASSAY_CALIBRATE_IF_ASKED &&
        output->plan_input.weighting == ASSAY_UNWEIGHTED &&
        assay_plan_encodes_below_8_bits(&output->plan))
        assay_note(
            "the file is uncalibrated; with --calib self, or a text, it would lose much less");
    return 0;
}

/* A calibrated output is planned once more, now with its importances or its encoded matrices. */
static int write_outputs(const struct work *work, struct assay_error *err)
{
    for (size_t i = 0; i < work->calibrated_count; i++)
        if (assay_plan_output(work->calibrated[i], err) != 0)
            return -1;
    for (size_t i = 0; i < work->wanted_count; i++)
        if (write_output(work, work->wanted[i], err) != 0)
            return -1;
    return 0;
}

static int run_stages(const struct work *work, struct assay_error *err)
{
    const struct assay_quantize_job *job = work->job;
    const struct assay_calibration *calibration = &job->calibration;
    const enum assay_effort effort = job->shared_params.effort;
    struct assay_output *const *outputs = work->calibrated;
    const size_t count = work->calibrated_count;
    const bool dry_run = job->request.dry_run, prepares_only = work->store->prepares_only;
    const bool allocates = work->has_sizes, quantizes = count > 0 && !dry_run && !prepares_only;
    const bool calibrates = allocates || (count > 0 && !dry_run) || work->store->save_imatrix;

    if ((allocates || !(dry_run || prepares_only)) && keep_what_build_needs(work, err) != 0)
        return -1;
    for (size_t i = 0; (allocates || !(dry_run || prepares_only)) && i < work->wanted_count; i++)
        if (work->wanted[i]->rescaled &&
            assay_rescaling_measure(work->wanted[i]->rescaled, err) != 0)
            return -1;
    if (calibrates && calibrate(work, err) != 0)
        return -1;
    if (effort == ASSAY_BEST && (allocates || quantizes) &&
        assay_scale_outputs(outputs, count, calibration, job->request.backend, err) != 0)
        return -1;
    if (allocates &&
        assay_allocate_outputs(outputs, count, calibration, job->scratch_folder, err) != 0)
        return -1;
    if (effort > ASSAY_FAST && quantizes &&
        assay_gptq_outputs(outputs, count, calibration, err) != 0)
        return -1;
    if (effort == ASSAY_BEST && quantizes &&
        assay_distil_outputs(outputs, count, calibration, err) != 0)
        return -1;
    return prepares_only ? 0 : write_outputs(work, err);
}

int assay_quantize_run(struct assay_quantize_job *job, const struct assay_quantize_store *store,
                       struct assay_error *err)
{
    static const struct assay_quantize_store no_store = {0};
    struct work work = {.job = job, .store = store ? store : &no_store};
    int status = list_work(&work, err);
    if (job->rotated && work.wanted_count && !work.store->prepares_only)
        assay_rotation_warn(job->rotated);
    if (status == 0)
        status = run_stages(&work, err);
    free((void *)work.wanted);
    free((void *)work.calibrated);
    return status;
}

void assay_quantize_job_free(struct assay_quantize_job *job)
{
    for (size_t i = job->count; i-- > 0;)
        assay_free_output(&job->outputs[i]);
    free(job->outputs);
    assay_buffer_free(&job->kept);
    assay_pool_close(job->main_thread);
    assay_calibration_close(&job->calibration);
    assay_source_close(job->rotated);
}
