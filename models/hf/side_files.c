#include "models/hf/side_files.h"

#include <sys/stat.h>

#include "base/file.h"
#include "models/hf/pooling.h"
#include "models/hf/quantization.h"

const char *const assay_checkpoint_files[] = {
    "config.json",
    "generation_config.json",
    "README.md",
    "tokenizer.json",
    "tokenizer.model",
    "tekken.json",
    "tiktoken.model",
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
    "hadamard_packing.json",
    NULL,
};

const char *const assay_adapter_files[] = {"adapter_config.json", "adapter_model.safetensors",
                                           "adapter_model.bin", NULL};

int assay_add_side_files(struct assay_source *source, const char *folder, const char *const *names,
                         struct assay_error *err)
{
    for (; *names; names++) {
        char path[PATH_MAX];
        if (assay_path(path, err, "%s/%s", folder, *names) != 0)
            return -1;
        assay_source_add_file(source, path);
    }
    return 0;
}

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

int assay_check_side_files(const char *folder, struct assay_error *err)
{
    for (const char *const *name = assay_adapter_files; *name; name++) {
        char path[PATH_MAX];
        if (assay_path(path, err, "%s/%s", folder, *name) != 0)
            return -1;
        if (has_entry(path))
            return assay_fail(
                err,
                "%s: adapters such as LoRA need a folder of their own, with adapter_config.json; "
                "weights beside one may include it already",
                path);
    }
    for (const char *const *name = assay_checkpoint_files; *name; name++)
        if (check_readable(folder, *name, err) != 0)
            return -1;
    if (assay_exists_in(folder, "hadamard_packing.json"))
        return assay_fail(err,
                          "hadamard_packing.json shows weights in a rotated basis, which assay "
                          "runs only from the file that llama.cpp's converter makes of them");
    if (check_readable(folder, "model.safetensors", err) != 0 ||
        assay_read_pooling(&(enum assay_pooling){0}, folder, err) != 0)
        return -1;
    return assay_read_quantization_file(&(struct assay_quantization){0}, folder, err);
}
