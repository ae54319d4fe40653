#include "api/shared/writing.h"

#include <string.h>

#include "datasets/texts.h"
#include "gguf/edits.h"
#include "kernels/device.h"
#include "quantize/imatrix/file.h"

static int add_template(json_t *edits, const char *path, struct assay_error *err)
{
    struct assay_buffer text = {0};
    int status = assay_read_edited_file(&text, path, ASSAY_MAX_TYPED_BYTES, err);
    if (status == 0 &&
        (text.size == 0 || strlen(text.data) != text.size ||
         json_object_set_new(edits, "tokenizer.chat_template", json_string(text.data)) != 0))
        status = assay_fail(err, "%s: a chat template is text in UTF-8, and not empty", path);
    assay_buffer_free(&text);
    return status;
}

static int add_edit(json_t *edits, const struct given *given, struct assay_error *err)
{
    json_t *loaded = NULL;
    if (given->flag == FLAG_SET || given->flag == FLAG_OVERRIDE_KV)
        return assay_edits_add(edits, given->value, err);
    if (given->flag == FLAG_REMOVE && json_object_set_new(edits, given->value, json_null()) != 0)
        return assay_fail(err, "'%s' is not UTF-8", given->value);
    if (given->flag == FLAG_CHAT_TEMPLATE)
        return add_template(edits, given->value, err);
    if (given->flag == FLAG_METADATA)
        return assay_json_load_path(&loaded, given->value, err) != 0
                   ? -1
                   : assay_result_merge(edits, loaded, err);
    return 0;
}

static int read_calibration(struct writing *writing, const struct arguments *args,
                            struct assay_error *err)
{
    struct assay_quantize_request *request = &writing->request;
    const char *effort = args->values[FLAG_EFFORT], *imatrix = args->values[FLAG_IMATRIX];
    if (effort && assay_effort_parse(&request->params.effort, effort, err) != 0)
        return -1;
    for (size_t i = 0; i < args->flag_count; i++)
        if (args->flags[i].flag == FLAG_IMATRIX &&
            assay_imatrix_read(&writing->imatrix, args->flags[i].value, err) != 0)
            return -1;
    request->params.imatrix = imatrix ? &writing->imatrix : NULL;
    request->params.imatrix_name = imatrix ? assay_base_name(imatrix) : NULL;
    return flag_count(&request->params.calibration_chunks, args, FLAG_CALIB_CHUNKS, 1, 1 << 20,
                      err);
}

int writing_read_job(struct writing *writing, const struct arguments *args, struct assay_error *err)
{
    struct assay_quantize_request *request = &writing->request;
    size_t seed = request->params.seed;
    request->policy = ASSAY_CALIBRATE_IF_NEEDED;
    if (flag_count(&seed, args, FLAG_SEED, 0, INT64_MAX, err) != 0 ||
        flag_count(&request->params.context, args, FLAG_CTX, 4, 1 << 20, err) != 0)
        return -1;
    request->params.seed = seed;
    return assay_activations_parse(&request->params.activations,
                                   flag_text(args, FLAG_ACTIVATIONS, "llama-cpu"), err) != 0
               ? -1
               : read_calibration(writing, args, err);
}

int writing_open(struct writing *writing, const struct arguments *args, struct assay_error *err)
{
    writing->edits = json_object();
    writing->request = (struct assay_quantize_request){
        .params = assay_default_quantize_params,
        .path = flag_text(args, FLAG_OUTPUT, "."),
        .replace = forced(args),
        .dry_run = args->values[FLAG_DRY_RUN] != NULL,
    };
    struct assay_quantize_params *params = &writing->request.params;
    params->allow_requantize = args->values[FLAG_ALLOW_REQUANTIZE] != NULL;
    params->strict = args->values[FLAG_STRICT] != NULL;
    params->edits = writing->edits;
    params->calibration_text = args->values[FLAG_CALIB];
    params->reading = read_calibration_spec(args);
    for (size_t i = 0; i < args->flag_count; i++)
        if (add_edit(writing->edits, &args->flags[i], err) != 0)
            return -1;
    struct assay_split *split = &params->split;
    if (flag_bytes(&split->most_bytes, args, FLAG_SPLIT_MAX_SIZE, err) != 0)
        return -1;
    return flag_count(&split->most_tensors, args, FLAG_SPLIT_MAX_TENSORS, 1, INT32_MAX, err);
}

void writing_close(struct writing *writing)
{
    assay_imatrix_free(&writing->imatrix);
    json_decref(writing->edits);
}

int read_recipe(struct assay_recipe *recipe, const struct arguments *args, const char *mix,
                struct assay_error *err)
{
    /* In the order in which they win. */
    static const struct {
        enum flag flag;
        const char *start;
    } items[] = {
        {FLAG_LEAVE_OUTPUT_TENSOR, "^output\\.weight$=COPY"},
        {FLAG_TOKEN_EMBEDDING_TYPE, "@embedding="},
        {FLAG_OUTPUT_TENSOR_TYPE, "@output="},
        {FLAG_PURE, "PURE"},
    };
    struct assay_buffer item = {0};
    int status = 0;
    for (size_t i = 0; i < ASSAY_COUNT(items) && status == 0; i++) {
        if (!args->values[items[i].flag])
            continue;
        item.size = 0;
        assay_buffer_printf(&item, "%s%s", items[i].start, args->values[items[i].flag]);
        status =
            assay_buffer_check(&item, err) != 0 ? -1 : assay_recipe_add(recipe, item.data, err);
    }
    assay_buffer_free(&item);
    for (const struct given *given = args->flags;
         given < args->flags + args->flag_count && status == 0; given++) {
        if (given->flag == FLAG_TENSOR_TYPE)
            status =
                strchr(given->value, '=')
                    ? assay_recipe_add(recipe, given->value, err)
                    : assay_fail(err, "--tensor-type takes REGEX=TYPE, not '%s'", given->value);
        if (given->flag == FLAG_TENSOR_TYPE_FILE)
            status = assay_recipe_read(recipe, given->value, err);
    }
    if (status == 0 && args->values[FLAG_RECIPE])
        status = assay_recipe_read(recipe, args->values[FLAG_RECIPE], err);
    return status == 0 && mix ? assay_recipe_add(recipe, mix, err) : status;
}

int read_budget(struct assay_recipe *recipe, const char *text, enum flag flag,
                struct assay_error *err)
{
    struct assay_budget *budget = &recipe->budget;
    char *unit;
    const double number = strtod(text, &unit);
    if (recipe->mix || recipe->copy || recipe->pure)
        return assay_fail(err,
                          "a size chooses the types, so it cannot go with a mix, COPY or --pure");
    if (flag == FLAG_BPW || strcasecmp(unit, "bpw") == 0) {
        if (!(number > 0 && number <= 64) || (*unit && strcasecmp(unit, "bpw") != 0))
            return assay_fail(err, "%s takes bits per weight, such as 3.2, not '%s'",
                              flag_name(flag), text);
        budget->unit = ASSAY_BUDGET_BITS;
        budget->bits = number;
        snprintf(budget->name, sizeof budget->name, "%gbpw", number);
        return 0;
    }
    budget->unit = ASSAY_BUDGET_BYTES;
    snprintf(budget->name, sizeof budget->name, "%.28s%s", text, *unit ? "" : "B");
    return parse_bytes(&budget->bytes, text, flag, err);
}

void protect_flag_files(struct assay_source *source, const struct arguments *args)
{
    static const enum flag inputs[] = {
        FLAG_IMATRIX,          FLAG_CALIB,    FLAG_TEXT,          FLAG_RECIPE,
        FLAG_TENSOR_TYPE_FILE, FLAG_METADATA, FLAG_CHAT_TEMPLATE, FLAG_PLAN};
    for (const struct given *given = args->flags; given < args->flags + args->flag_count; given++)
        for (size_t i = 0; i < ASSAY_COUNT(inputs); i++)
            if (given->flag == inputs[i] && !assay_text_is_named(given->value))
                assay_source_add_file(source, given->value);
}

static json_t *parts_json(const struct assay_parts *parts)
{
    json_t *paths = json_array();
    for (size_t i = 0; i < parts->count; i++)
        json_array_append_new(paths, assay_json_string(assay_string_of(parts->items[i].path)));
    return json_pack("{sO so sI}", "path", json_array_get(paths, 0), "paths", paths, "bytes",
                     (json_int_t)parts->bytes);
}

static int describe(json_t *result, const struct assay_output *output, bool dry_run,
                    struct assay_error *err)
{
    const struct assay_source *content = output->content;
    json_t *tensors = json_array();
    for (size_t i = 0; i < content->tensor_count; i++) {
        const struct assay_choice *choice = &output->plan.choices[i];
        json_t *tensor = assay_tensor_json(&content->tensors[i]);
        if (choice->wanted != choice->type)
            assay_result_set_text(tensor, "wanted", choice->wanted->name);
        json_array_append_new(tensors, tensor);
    }
    assay_result_set_text(json_object_get(result, "settings"), "model", content->name);
    assay_describe_output(result, output);
    json_t *members = json_pack("{sb so so}", "dry_run", dry_run, "bits_per_weight",
                                assay_json_number(assay_source_bits(content)), "tensors", tensors);
    return assay_result_merge(result, members, err) != 0
               ? -1
               : assay_result_merge(result, parts_json(&output->parts), err);
}

static void report(struct assay_document *document, const json_t *result)
{
    bool dry_run = json_is_true(json_object_get(result, "dry_run"));
    size_t parts = json_array_size(json_object_get(result, "paths"));
    char size[32], others[48] = "";
    if (parts > 1)
        snprintf(others, sizeof others, " and %zu more part(s)", parts - 1);
    if (dry_run)
        assay_report_tensors(document, json_object_get(result, "tensors"));
    assay_paragraph(document, "%s %s%s: %s, %.0f bytes (%s), %.2f bits per weight.",
                    dry_run ? "Would write" : "Wrote", assay_json_text(result, "path", ""), others,
                    assay_json_text(result, "type", ""), assay_json_real(result, "bytes"),
                    assay_format_bytes(size, assay_json_real(result, "bytes")),
                    assay_json_real(result, "bits_per_weight"));
}

int write_model(const struct arguments *args, const char *command, struct assay_source *source,
                struct assay_quantize_request request, const struct assay_recipe *recipe,
                struct assay_error *err)
{
    const bool dry_run = request.dry_run;
    bool encodes =
        recipe->rule_count || (recipe->mix && assay_is_quantized(&assay_types[recipe->mix->base]));
    protect_flag_files(source, args);
    uint64_t gpu_memory = 0;
    if (check_result_paths(args, source, err) != 0 ||
        flag_bytes(&gpu_memory, args, FLAG_GPU_MEMORY, err) != 0)
        return -1;
    if (args->values[FLAG_DEVICE] || gpu_memory || assay_is_sized(recipe) ||
        (!dry_run && (encodes || request.params.calibration_text ||
                      request.params.calibration_chunks || request.params.effort > ASSAY_FAST))) {
        request.backend = assay_device_open(flag_text(args, FLAG_DEVICE, "auto"), err);
        if (!request.backend || assay_limit_memory(request.backend, gpu_memory, err) != 0) {
            assay_backend_close(request.backend);
            return -1;
        }
    }

    struct assay_quantize_job job = {0};
    json_t *result = assay_result_new(command, request.backend);
    int status = assay_quantize_plan(&job, source, &request, recipe, 1, err);
    if (status != 0 || assay_quantize_run(&job, NULL, err) != 0 ||
        describe(result, job.outputs, dry_run, err) != 0 || deliver(args, result, report, err) != 0)
        status = -1;
    json_decref(result);
    assay_quantize_job_free(&job);
    assay_backend_close(request.backend);
    return status;
}
