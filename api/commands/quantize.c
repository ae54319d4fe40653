#include <omp.h>
#include <string.h>

#include "api/shared/writing.h"
#include "models/open.h"

struct request {
    const char *mix;
    char beside[PATH_MAX];
};

static bool names_a_mix(const char *word)
{
    struct assay_error ignored;
    return strcasecmp(word, "COPY") == 0 || assay_mix_by_name(word, &ignored);
}

/* After IN come OUT alone or, as for llama-quantize, [OUT] TYPE [THREADS]. */
static int read_positionals(struct request *request, struct assay_quantize_request *quantize,
                            const struct arguments *args, struct assay_error *err)
{
    const char *const *word = args->positionals + 1, *const *end =
                                                         args->positionals + args->positional_count;
    request->mix = args->values[FLAG_TYPE];
    bool has_out = word < end && (request->mix || !names_a_mix(*word));
    if (has_out && args->values[FLAG_OUTPUT])
        return assay_fail(err, "two outputs were given: %s and %s", *word, quantize->path);
    if (has_out)
        quantize->path = *word++;
    if (word == end)
        return 0;
    if (request->mix)
        return assay_fail(err, "two types were given: %s and %s", request->mix, *word);
    request->mix = *word++;
    if (word < end) {
        char *rest;
        long threads = strtol(*word, &rest, 10);
        if (rest == *word || *rest || threads < 0 || threads > 1024 || word + 1 < end)
            return assay_fail(err,
                              "expected IN [OUT] TYPE [THREADS], but '%s' is not a last argument "
                              "of 0 to 1024 threads",
                              *word);
        if (threads)
            omp_set_num_threads((int)threads);
    }
    if (has_out || args->values[FLAG_OUTPUT])
        return 0;
    struct assay_error ignored;
    const struct assay_mix *mix = assay_mix_by_name(request->mix, &ignored);
    const char *in = assay_starts_with(args->positionals[0], "hf:") ? "" : args->positionals[0];
    quantize->path = request->beside;
    return assay_path(request->beside, err, "%.*sggml-model-%s.gguf",
                      (int)(assay_base_name(in) - in), in, mix ? mix->name : "COPY");
}

static int imitate(struct assay_recipe *recipe, struct assay_source *source, const char *path,
                   struct assay_error *err)
{
    struct assay_source *other = assay_open_source(path, err);
    int status = other ? assay_recipe_imitate(recipe, source, other, err) : -1;
    if (other)
        assay_buffer_append(&source->files, other->files.data, other->files.size);
    assay_source_close(other);
    return status;
}

static int quantize(struct request *request, struct writing *writing, struct assay_recipe *recipe,
                    const struct arguments *args, struct assay_error *err)
{
    const char *like = args->values[FLAG_LIKE];
    const enum flag size = args->values[FLAG_BPW] ? FLAG_BPW : FLAG_SIZE;
    if (writing_open(writing, args, err) != 0 || writing_read_job(writing, args, err) != 0 ||
        read_positionals(request, &writing->request, args, err) != 0)
        return -1;
    if (like && (request->mix || args->values[size] || args->values[FLAG_RECIPE] ||
                 args->values[FLAG_PURE]))
        return assay_fail(
            err,
            "--like decides every type, so it cannot go with a mix, a size, --recipe or --pure");
    static const enum flag reading[] = {READING_FLAGS, FLAG_END};
    const char *text = args->values[FLAG_CALIB];
    if ((!text || strcmp(text, ASSAY_OWN_TEXT) == 0) &&
        refuse_flags(args, reading, "quantize unless --calib names a text", err) != 0)
        return -1;
    if (args->values[FLAG_SIZE] && args->values[FLAG_BPW])
        return assay_fail(err, "give --size or --bpw, not both");
    if (!like && !request->mix && !args->values[size] && !args->values[FLAG_RECIPE])
        return assay_fail(
            err, "quantize needs a type, such as -t Q4_K_M, or --size, --bpw, --like or --recipe");
    if (read_recipe(recipe, args, request->mix, err) != 0 ||
        (args->values[size] && read_budget(recipe, args->values[size], size, err) != 0))
        return -1;
    struct assay_source *source = assay_open_source(args->positionals[0], err);
    int status = -1;
    if (source && (!like || imitate(recipe, source, like, err) == 0))
        status = write_model(args, "quantize", source, writing->request, recipe, err);
    assay_source_close(source);
    return status;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    struct writing writing = {0};
    struct assay_recipe recipe = {0};
    struct request request;
    int status = quantize(&request, &writing, &recipe, args, err);
    assay_recipe_free(&recipe);
    writing_close(&writing);
    return status;
}

const struct command command_quantize = {
    .name = "quantize",
    .usage = "MODEL -o OUT (-t TYPE | --size SIZE | --bpw BITS), or as llama-quantize: IN [OUT] "
             "TYPE [THREADS]",
    .summary = "Write a quantized GGUF file",
    .example = "model-BF16.gguf -t IQ3_XXS --calib calibration.txt -o model-IQ3_XXS.gguf\n"
               "model-BF16.gguf --size 4.5GiB --effort best -o model.gguf\n"
               "--imatrix imatrix.gguf model-BF16.gguf model-Q4_K_M.gguf Q4_K_M",
    .flags = (const enum flag[]){WRITING_FLAGS, QUANTIZING_FLAGS, FLAG_RECIPE, FLAG_LIKE,
                                 READING_FLAGS, FLAG_CTX, FLAG_ACTIVATIONS, FLAG_DEVICE,
                                 FLAG_GPU_MEMORY, FLAG_DRY_RUN, FLAG_END},
    .least_positionals = 1,
    .most_positionals = 4,
    .run = run,
};
