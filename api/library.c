/* The public interface, which include/assay.h describes. */
#include "include/assay.h"

#include <strings.h>

#include "eval/kld_inputs.h"
#include "eval/results.h"
#include "kernels/device.h"
#include "models/open.h"
#include "quantize/imatrix/file.h"
#include "quantize/job.h"

struct assay_job {
    json_t *settings, *result;
    char *text; /* of the result */
    struct assay_error error;
};

struct assay_job *assay_job_new(void)
{
    struct assay_job *job = calloc(1, sizeof *job);
    if (job)
        job->settings = json_object();
    return job;
}

static void forget(struct assay_job *job)
{
    json_decref(job->result);
    free(job->text);
    *job = (struct assay_job){.settings = job->settings};
}

void assay_job_free(struct assay_job *job)
{
    if (!job)
        return;
    forget(job);
    json_decref(job->settings);
    free(job);
}

/* A call that succeeds may have met a failure on its way, such as the lack of a GPU. */
static int conclude(struct assay_job *job, int status)
{
    if (status == 0)
        job->error = (struct assay_error){0};
    return (int)job->error.status;
}

int assay_job_set(struct assay_job *job, const char *name, const char *value)
{
    static const char *const names[] = {"device",  "ctx",    "calib", "calib-chunks",
                                        "imatrix", "effort", "force", "text",
                                        "chunks",  "kv",     NULL};
    if (!assay_listed(name, names))
        return conclude(job, assay_fail(&job->error, "there is no setting '%s'", name));
    const int status =
        json_object_set_new(job->settings, name, value ? json_string_nocheck(value) : json_null());
    return conclude(job, status == 0 ? 0 : assay_fail_machine(&job->error, "out of memory"));
}

static const char *setting(const struct assay_job *job, const char *name, const char *otherwise)
{
    return assay_json_text(job->settings, name, otherwise);
}

static int read_count(size_t *value, struct assay_job *job, const char *name, size_t least)
{
    const char *text = setting(job, name, NULL);
    return text ? assay_parse_count(value, text, name, least, ASSAY_MAX_CONTEXT, &job->error) : 0;
}

static int read_boolean(bool *value, struct assay_job *job, const char *name)
{
    static const char *const words[][2] = {
        {"false", "true"}, {"no", "yes"}, {"off", "on"}, {"0", "1"}};
    const char *text = setting(job, name, "false");
    for (size_t i = 0; i < ASSAY_COUNT(words); i++) {
        *value = strcasecmp(text, words[i][true]) == 0;
        if (*value || strcasecmp(text, words[i][false]) == 0)
            return 0;
    }
    return assay_fail(&job->error, "%s takes true or false, not '%s'", name, text);
}

static int read_request(struct assay_quantize_request *request, struct assay_imatrix *imatrix,
                        struct assay_job *job)
{
    const char *effort = setting(job, "effort", NULL), *sums = setting(job, "imatrix", NULL);
    request->params.calibration_text = setting(job, "calib", NULL);
    request->params.imatrix = sums ? imatrix : NULL;
    request->params.imatrix_name = sums ? assay_base_name(sums) : NULL;
    if (read_boolean(&request->replace, job, "force") != 0 ||
        read_count(&request->params.context, job, "ctx", 4) != 0 ||
        read_count(&request->params.calibration_chunks, job, "calib-chunks", 1) != 0 ||
        (effort && assay_effort_parse(&request->params.effort, effort, &job->error) != 0) ||
        (sums && assay_imatrix_read(imatrix, sums, &job->error) != 0))
        return -1;
    request->backend = assay_device_open(setting(job, "device", "auto"), &job->error);
    return request->backend ? 0 : -1;
}

static int write_file(struct assay_job *job, struct assay_source *source,
                      const struct assay_quantize_request *request,
                      const struct assay_recipe *recipe)
{
    struct assay_quantize_job quantize_job = {0};
    for (const char *const *name = (const char *const[]){"calib", "imatrix", NULL}; *name; name++)
        assay_source_add_file(source, setting(job, *name, ""));
    int status = assay_quantize_plan(&quantize_job, source, request, recipe, 1, &job->error);
    if (status == 0)
        status = assay_quantize_run(&quantize_job, NULL, &job->error);
    if (status == 0) {
        job->result = assay_result_new("quantize", request->backend);
        assay_describe_output(job->result, quantize_job.outputs);
        assay_result_set_text(job->result, "path", quantize_job.outputs->parts.items->path);
        assay_result_set_count(job->result, "bytes", quantize_job.outputs->parts.bytes);
        assay_result_set_real(job->result, "bits_per_weight",
                              assay_source_bits(quantize_job.outputs->content));
    }
    assay_quantize_job_free(&quantize_job);
    return status;
}

int assay_job_quantize(struct assay_job *job, const char *model, const char *mix,
                       const char *output)
{
    struct assay_quantize_request request = {.params = assay_default_quantize_params,
                                             .policy = ASSAY_CALIBRATE_IF_NEEDED,
                                             .path = output,
                                             .dry_run = !output};
    struct assay_imatrix imatrix = {0};
    struct assay_source *source = NULL;
    forget(job);
    const struct assay_recipe recipe = {.mix = assay_mix_by_name(mix, &job->error)};
    if (recipe.mix && read_request(&request, &imatrix, job) == 0)
        source = assay_open_source(model, &job->error);
    const int status = source ? write_file(job, source, &request, &recipe) : -1;
    assay_source_close(source);
    assay_backend_close(request.backend);
    assay_imatrix_free(&imatrix);
    return conclude(job, status);
}

/* The last entry is the model that is asked about. */
static int score(struct assay_job *job, struct assay_entry *entries, size_t count,
                 struct assay_chunks *chunks)
{
    struct assay_error *err = &job->error;
    struct assay_protocol protocol = {.context = 512};
    const struct assay_text_spec spec = {.name = setting(job, "text", "wikitext2")};
    struct assay_buffer content = {0};
    struct assay_lexicon lexicon = {0};
    struct assay_backend *backend = NULL;

    if (read_count(&protocol.context, job, "ctx", 4) == 0 &&
        read_count(&protocol.wanted, job, "chunks", 1) == 0 &&
        assay_kv_parse(&entries[0].kv, "f16", err) == 0 &&
        assay_kv_parse(&entries[count - 1].kv, setting(job, "kv", "f16"), err) == 0 &&
        assay_text_load(&content, spec, err) == 0 &&
        assay_chunks_cut(chunks, &content, spec, &entries->model->source->keys, protocol, err) ==
            0 &&
        assay_entries_agree(&lexicon, entries, count, chunks, &content, false, err) == 0)
        backend = assay_device_open(setting(job, "device", "auto"), err);
    int status = backend ? assay_measure(entries, count, chunks, backend, err) : -1;
    if (status == 0) {
        job->result = assay_result_new("ppl", backend);
        assay_result_set_chunks(job->result, spec.name, chunks);
        status = assay_result_merge(
            job->result, assay_entry_json(&entries[count - 1], chunks, count > 1 ? &lexicon : NULL),
            err);
    }
    assay_backend_close(backend);
    assay_buffer_free(&lexicon.bytes);
    assay_buffer_free(&content);
    return status != 0 ? -1 : assay_require_finite(entries, count, chunks, err);
}

int assay_job_measure(struct assay_job *job, const char *model, const char *base)
{
    const size_t count = base ? 2 : 1;
    struct assay_loaded loaded[2] = {0};
    struct assay_entry entries[2] = {0};
    struct assay_chunks chunks = {0};
    int status = 0;
    forget(job);
    for (size_t i = 0; i < count && status == 0; i++) {
        status = assay_load(&loaded[i], i + 1 < count ? base : model, &job->error);
        entries[i].model = loaded[i].model;
    }
    if (status == 0)
        status = score(job, entries, count, &chunks);
    for (size_t i = 0; i < count; i++) {
        assay_entry_free(&entries[i]);
        assay_unload(&loaded[i]);
    }
    free(chunks.tokens);
    return conclude(job, status);
}

double assay_job_figure(const struct assay_job *job, const char *name)
{
    return assay_json_real(job->result, name);
}

const char *assay_job_json(struct assay_job *job)
{
    if (job->result && !job->text)
        job->text = json_dumps(job->result, JSON_INDENT(1));
    return job->text;
}

const char *assay_job_error(const struct assay_job *job)
{
    return job->error.message;
}
