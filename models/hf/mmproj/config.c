#include "models/hf/mmproj/config.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "models/hf/mmproj/values.h"
#include "models/hf/safetensors.h"

const char *const assay_processor_files[] = {"processor_config.json", "preprocessor_config.json",
                                             NULL};

static const struct assay_projector *const projectors[] = {
    &assay_projector_qwen3vl,  &assay_projector_gemma3,  &assay_projector_gemma4,
    &assay_projector_mistral3, &assay_projector_pixtral,
};

static const struct {
    const char *name;
    enum assay_mm_size size;
} vision_keys[] = {
    {"clip.vision.projection_dim", MM_TEXT_HIDDEN}, {"clip.vision.image_size", MM_IMAGE},
    {"clip.vision.patch_size", MM_PATCH},           {"clip.vision.embedding_length", MM_HIDDEN},
    {"clip.vision.feed_forward_length", MM_FFN},    {"clip.vision.block_count", MM_LAYERS},
    {"clip.vision.attention.head_count", MM_HEADS},
};

static const struct assay_mm_fixed_setting fixed_in_processor[] = {
    {"do_rescale", "[null, true]"},
    {"rescale_factor", "[null, 0.00392156862745098]"},
    {"do_normalize", "[null, true, false]"},
    {0},
};

static bool describes_encoder(const json_t *json)
{
    return assay_json_member(json, "vision_config") || assay_json_member(json, "audio_config");
}

bool assay_has_projector(const char *folder)
{
    json_t *json;
    struct assay_error ignored;
    if (assay_json_load(&json, folder, "config.json", true, &ignored) != 0)
        return false;
    const bool has = describes_encoder(json);
    json_decref(json);
    return has;
}

static int choose_projector(struct assay_mm_config *config, const json_t *json,
                            struct assay_error *err)
{
    const char *type = assay_json_text(json, "model_type", "unnamed");
    if (!describes_encoder(json))
        return assay_fail(err, "there is no vision_config, so the model has no projector");
    for (size_t i = 0; i < ASSAY_COUNT(projectors); i++)
        if (assay_listed(type, projectors[i]->model_types))
            config->projector = projectors[i];
    if (!config->projector)
        return assay_fail(err,
                          "the projector of %.100s is not supported; those of Qwen3-VL, Qwen3.5, "
                          "Gemma 3, Gemma 4, Mistral 3 and Pixtral are",
                          type);
    if (!json_is_object(json_object_get(json, "vision_config")))
        return assay_mm_refuse(json, "vision_config", err);
    return 0;
}

static int read_weights_file(struct assay_mm_config *config, const json_t *json,
                             struct assay_error *err)
{
    static const char setting[] = "transformers_weights";
    const char *name = assay_json_text(json, setting, "");
    if (assay_json_member(json, setting) &&
        (!assay_is_safetensors_name(name) || strlen(name) >= sizeof config->weights_file))
        return assay_mm_refuse(json, setting, err);
    snprintf(config->weights_file, sizeof config->weights_file, "%s", name);
    return 0;
}

static int interpret(struct assay_mm_config *config, const json_t *json, struct assay_error *err)
{
    size_t *sizes = config->sizes;
    if (choose_projector(config, json, err) != 0 || read_weights_file(config, json, err) != 0)
        return -1;
    const struct assay_projector *projector = config->projector;
    if (assay_mm_check_fixed(json, projector->fixed_settings, err) != 0 ||
        assay_mm_read_settings(sizes, json, projector->settings, err) != 0)
        return -1;
    if (sizes[MM_LAYERS] > ASSAY_MAX_ENCODER_LAYERS)
        return assay_fail(err, "the vision encoder has more layers than the limit of %d",
                          ASSAY_MAX_ENCODER_LAYERS);
    if (sizes[MM_HIDDEN] % sizes[MM_HEADS] != 0)
        return assay_fail(err, "the vision encoder's %zu heads do not divide its hidden_size, %zu",
                          sizes[MM_HEADS], sizes[MM_HIDDEN]);
    sizes[MM_HEAD_DIM] = sizes[MM_HIDDEN] / sizes[MM_HEADS];
    sizes[MM_MERGED_HIDDEN] = sizes[MM_HIDDEN] * sizes[MM_MERGE] * sizes[MM_MERGE];

    assay_keys_set_text(&config->keys, projector->type_key, projector->type);
    assay_keys_set_bool(&config->keys, "clip.has_vision_encoder", true);
    if (projector->finish(config, json, err) != 0)
        return -1;
    if (sizes[MM_IMAGE] > ASSAY_MAX_ENCODER_SIZE)
        return assay_fail(err, "the image has more pixels to a side than the limit of %d",
                          ASSAY_MAX_ENCODER_SIZE);
    for (size_t i = 0; i < ASSAY_COUNT(vision_keys); i++)
        assay_keys_set_u32(&config->keys, vision_keys[i].name, sizes[vision_keys[i].size]);
    return 0;
}

/* Adds to `merged` the settings of the file that it lacks. */
static int merge_processor_file(json_t *merged, const char *folder, const char *name,
                                struct assay_error *err)
{
    json_t *json;
    if (assay_json_load_config(&json, folder, name, false, err) != 0)
        return -1;
    json_object_update_missing(merged, json_object_get(json, "image_processor"));
    json_object_update_missing(merged, json);
    json_decref(json);
    return 0;
}

/* One number stands for all three colours. */
static int read_colours(float colours[3], const json_t *processor, const char *name, double least,
                        struct assay_error *err)
{
    const json_t *value = assay_json_member(processor, name);
    if (!value)
        return assay_fail(err, "neither preprocessor_config.json nor processor_config.json has %s",
                          name);
    for (size_t i = 0; i < 3; i++) {
        const json_t *number = json_array_size(value) == 3 ? json_array_get(value, i) : value;
        if (!json_is_number(number) || json_number_value(number) < least ||
            json_number_value(number) > 1e6)
            return assay_mm_refuse(processor, name, err);
        colours[i] = (float)json_number_value(number);
    }
    return 0;
}

static int read_processor(struct assay_keys *keys, const char *folder, struct assay_error *err)
{
    int status = -1;
    float mean[3] = {0, 0, 0}, deviation[3] = {1, 1, 1};
    json_t *processor = json_object();
    for (const char *const *name = assay_processor_files; *name; name++)
        if (merge_processor_file(processor, folder, *name, err) != 0)
            goto done;
    if (assay_mm_check_fixed(processor, fixed_in_processor, err) != 0)
        goto done;
    if (assay_json_flag(processor, "do_normalize", true) &&
        (read_colours(mean, processor, "image_mean", -1e6, err) != 0 ||
         read_colours(deviation, processor, "image_std", 1e-6, err) != 0))
        goto done;
    assay_keys_set_numbers(keys, "clip.vision.image_mean", ASSAY_VALUE_F32, mean, 3);
    assay_keys_set_numbers(keys, "clip.vision.image_std", ASSAY_VALUE_F32, deviation, 3);
    status = 0;
done:
    json_decref(processor);
    return status;
}

int assay_mm_config_read(struct assay_mm_config *config, const char *folder,
                         struct assay_error *err)
{
    json_t *json;
    *config =
        (struct assay_mm_config){.folder = folder, .sizes = {[MM_1] = 1, [MM_2] = 2, [MM_3] = 3}};
    if (assay_json_load_config(&json, folder, "config.json", true, err) != 0)
        return -1;
    const int status = interpret(config, json, err);
    json_decref(json);
    if (status != 0)
        return assay_fail_in(err, "config.json");
    if (read_processor(&config->keys, folder, err) != 0)
        return -1;
    return assay_keys_check(&config->keys, err);
}
