#include "models/hf/side_files.h"

#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/json.h"
#include "models/hf/quantization.h"

const char *const assay_checkpoint_files[] = {
    "config.json",
    "generation_config.json",
    "README.md",
    "tokenizer.json",
    "tokenizer.model",
    "tekken.json",
    "vocab.json",
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "model.safetensors.index.json",
    "adapter_config.json",
    "modules.json",
    "hf_quant_config.json",
    NULL,
};

static const char *const adapter_files[] = {"adapter_config.json", "adapter_model.safetensors",
                                            "adapter_model.bin"};
static const char pooling[] = "an embedding model's pooling is not supported";

/* A link that leads nowhere counts, as Hugging Face's cache has once a blob is deleted. */
static bool has_entry(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0;
}

static int check_readable(const char *folder, const char *name, struct assay_error *err)
{
    char path[PATH_MAX];
    struct assay_input input = {0};
    if (assay_path(path, err, "%s/%s", folder, name) != 0)
        return -1;
    if (has_entry(path) && !assay_exists(path))
        return assay_fail(err, "%s is a link to a file that is missing", path);
    if (has_entry(path) && assay_input_open(&input, path, err) != 0)
        return -1;
    assay_input_close(&input);
    return 0;
}

/* The list of what Sentence Transformers runs, of which the Transformer is the language model. */
static int check_modules(const json_t *modules, struct assay_error *err)
{
    if (!json_is_array(modules))
        return assay_fail(err, "expected a JSON array");
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const char *type = assay_json_text(json_array_get(modules, i), "type", "unnamed");
        if (!assay_ends_with(type, ".Transformer"))
            return assay_fail(err, "%s, nor is any other module after the model (%.200s)", pooling,
                              type);
    }
    return 0;
}

static int check_modules_file(const char *folder, struct assay_error *err)
{
    char path[PATH_MAX];
    json_t *modules;
    if (assay_path(path, err, "%s/modules.json", folder) != 0)
        return -1;
    if (!assay_exists(path))
        return 0;
    if (assay_json_load_any(&modules, path, err) != 0)
        return -1;
    const int status = check_modules(modules, err);
    json_decref(modules);
    return status != 0 ? assay_fail_in(err, path) : 0;
}

/* A download need not fetch it: Sentence Transformers finds it through modules.json. */
static int check_pooling_file(const char *folder, struct assay_error *err)
{
    static const char name[] = "1_Pooling/config.json";
    json_t *json, *value;
    if (assay_json_load(&json, folder, name, false, err) != 0)
        return -1;
    bool pools = false;
    const char *setting;
    json_object_foreach (json, setting, value)
        pools |= assay_starts_with(setting, "pooling_mode");
    json_decref(json);
    return pools ? assay_fail(err, "%s/%s: %s", folder, name, pooling) : 0;
}

int assay_check_side_files(const char *folder, struct assay_error *err)
{
    for (size_t i = 0; i < ASSAY_COUNT(adapter_files); i++) {
        char path[PATH_MAX];
        if (assay_path(path, err, "%s/%s", folder, adapter_files[i]) != 0)
            return -1;
        if (has_entry(path))
            return assay_fail(
                err,
                "%s: adapters such as LoRA are not supported, and the model would lack this one; "
                "merge it into the weights first, or move it away",
                path);
    }
    for (const char *const *name = assay_checkpoint_files; *name; name++)
        if (check_readable(folder, *name, err) != 0)
            return -1;
    if (check_readable(folder, "model.safetensors", err) != 0 ||
        check_modules_file(folder, err) != 0 || check_pooling_file(folder, err) != 0)
        return -1;
    return assay_read_quantization_file(&(struct assay_quantization){0}, folder, err);
}
