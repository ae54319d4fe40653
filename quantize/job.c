#include "quantize/job.h"

#include <string.h>

#include "base/output.h"
#include "eval/results.h"
#include "gguf/edits.h"
#include "gguf/naming.h"
#include "gguf/superseded.h"
#include "gguf/writer.h"
#include "kernels/device.h"
#include "models/hf/local_paths.h"
#include "quantize/allocate/sizes.h"
#include "quantize/calibration.h"
#include "quantize/quantizer.h"

static void clear_output(struct assay_output *output)
{
    assay_parts_free(&output->parts);
    assay_source_close(output->content);
    output->content = NULL;
    assay_plan_free(&output->plan);
}

static int plan_output(struct assay_output *output, const struct assay_quantize_job *job,
                       struct assay_error *err)
{
    clear_output(output);
    if (assay_plan_make(&output->plan, job->source, &output->params, err) != 0)
        return -1;
    output->content = assay_quantizer_open(
        &output->plan, output->partial ? output->partial : job->source, job->main_thread, err);
    return output->content ? assay_edits_apply(&output->content->keys, job->request.edits, err)
                           : -1;
}

static int place_output(struct assay_output *output, const struct assay_quantize_request *request,
                        struct assay_error *err)
{
    const char *size = output->asked->budget.name;
    struct assay_buffer path = {0};
    assay_buffer_puts(&path, request->where ? request->where : "");
    if (!request->where || assay_ends_with(request->where, "/") ||
        assay_is_folder(request->where)) {
        assay_buffer_puts(&path,
                          !request->where || assay_ends_with(request->where, "/") ? "" : "/");
        assay_append_file_stem(&path, output->content);
        assay_buffer_printf(&path, "-%s.gguf",
                            *size ? size : assay_plan_label(&output->plan)->name);
    }
    int status =
        assay_buffer_check(&path, err) != 0
            ? -1
            : assay_parts_lay_out(&output->parts, output->content, path.data, request->split, err);
    if (status == 0 && request->where)
        status = assay_superseded_find(&output->parts, err);
    output->recipe_path.size = 0;
    if (status == 0 && (*size || request->with_recipes))
        assay_buffer_printf(
            &output->recipe_path, "%.*s.recipe",
            (int)(path.size - (assay_ends_with(path.data, ".gguf") ? strlen(".gguf") : 0)),
            path.data);
    assay_buffer_free(&path);
    return status != 0 ? -1 : assay_buffer_check(&output->recipe_path, err);
}

int assay_quantize_replan(struct assay_output *output, const struct assay_quantize_job *job,
                          struct assay_error *err)
{
    return plan_output(output, job, err) != 0 ? -1 : place_output(output, &job->request, err);
}

static int check_places(const struct assay_quantize_job *job, struct assay_error *err)
{
    const struct assay_quantize_request *request = &job->request;
    if (assay_ends_with(request->where, "/") && assay_make_folder(request->where, err) != 0)
        return -1;
    for (const struct assay_output *output = job->outputs; output < job->outputs + job->count;
         output++)
        if (assay_gguf_check(&output->parts, request->replace, err) != 0 ||
            (output->recipe_path.size &&
             (assay_source_protect(job->source, output->recipe_path.data, err) != 0 ||
              assay_output_check(output->recipe_path.data, request->replace, err) != 0)))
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
    for (size_t i = 0; i < count; i++) {
        job->outputs[i].asked = &recipes[i];
        job->outputs[i].params = request->params;
        job->outputs[i].params.recipe = recipes[i];
    }
    job->main_thread = request->backend ? assay_pool_open(request->backend, err) : NULL;
    if ((request->backend && !job->main_thread) || assay_calibration_plan(job, err) != 0)
        return -1;
    for (struct assay_output *output = job->outputs; output < job->outputs + count; output++) {

        if ((output->asked->budget.name[0] ? assay_size_output(output, job, NULL, err)
                                           : assay_quantize_replan(output, job, err)) != 0)
            return -1;
    }
    return request->where ? check_places(job, err) : 0;
}

static bool is_uncalibrated(const struct assay_output *output)
{
    return !output->params.imatrix && assay_encodes_below_8_bits(&output->plan);
}

void assay_warn_of_plan(const struct assay_plan *plan)
{
    const struct assay_keys *keys = &plan->source->keys;
    for (size_t i = 0; i < keys->count; i++)
        if (assay_is_local_address(keys, keys->items[i].name))
            assay_note("%s has a local path, and is left out", keys->items[i].name);
    struct assay_buffer lines = {0};
    assay_plan_caveats(&lines, plan);
    assay_plan_gaps(&lines, plan);
    for (size_t at = 0, size; at < lines.size; at += size + 1) {
        size = strcspn(lines.data + at, "\n");
        assay_note("%.*s", (int)size, lines.data + at);
    }
    assay_buffer_free(&lines);
}

static int write_output(const struct assay_output *output,
                        const struct assay_quantize_request *request, struct assay_error *err)
{
    if (assay_gguf_write_parts(&output->parts, request->replace, err) != 0)
        return -1;
    return output->recipe_path.size
               ? assay_write_recipe(output, output->recipe_path.data, request, err)
               : 0;
}

int assay_quantize_write(struct assay_quantize_job *job, struct assay_error *err)
{
    if (job->model &&
        (assay_calibration_choose(job, err) != 0 || assay_calibration_encode(job, err) != 0))
        return -1;
    for (size_t i = 0; i < job->count; i++)
        assay_warn_of_plan(&job->outputs[i].plan);
    for (size_t i = 0; job->request.where && i < job->count; i++) {
        if (write_output(&job->outputs[i], &job->request, err) != 0)
            return -1;
        if (job->request.calibrates_unasked && is_uncalibrated(&job->outputs[i]))
            assay_note(
                "the file is uncalibrated; with --calib self, or a text, it would lose much less");
    }
    return 0;
}

void assay_describe_output(json_t *result, const struct assay_output *output)
{
    const char *size = output->asked->budget.name;
    assay_result_set_text(result, "type", *size ? size : assay_plan_label(&output->plan)->name);
    assay_result_set_text(result, "effort", assay_effort_names[output->params.effort]);
    if (output->recipe_path.size)
        assay_result_set_text(result, "recipe", output->recipe_path.data);
    if (*size)
        assay_result_set_real(result, "expected_kld", output->expected_kld);
}

void assay_quantize_job_free(struct assay_quantize_job *job)
{
    for (struct assay_output *output = job->outputs; output < job->outputs + job->count; output++) {
        clear_output(output);
        assay_source_close(output->partial);
        if (output->awq_scaled_source)
            free(output->awq_scaled);
        assay_recipe_free(&output->chosen);
        assay_buffer_free(&output->recipe_path);
    }
    for (size_t i = 0; i < job->count; i++)
        assay_source_close(job->outputs[i].awq_scaled_source);
    free(job->outputs);
    assay_pool_close(job->main_thread);
    assay_imatrix_free(&job->imatrix);

    free(job->chunks.tokens);
    free(job->model);
}
