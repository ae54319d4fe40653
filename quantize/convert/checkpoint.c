#include "quantize/convert/checkpoint.h"

#include <string.h>

#include "base/hub.h"
#include "engine/model.h"
#include "quantize/convert/card.h"
#include "quantize/convert/safetensors.h"
#include "quantize/convert/tensors.h"
#include "quantize/convert/tokenizer.h"
#include "quantize/naming.h"

/* All that conversion reads, but for the weights. */
static const char *const small_files[] = {
    "config.json",
    "generation_config.json",
    "README.md",
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "model.safetensors.index.json",
};

static int describe(struct assay_source *source, const struct assay_config *config,
                    const char *folder, const char *title, const char *repo,
                    struct assay_error *err)
{
    for (size_t i = 0; i < ASSAY_COUNT(small_files); i++) {
        char path[PATH_MAX];
        if (assay_path(path, err, "%s/%s", folder, small_files[i]) != 0)
            return -1;
        assay_source_add_file(source, path);
    }
    assay_keys_set_text(&source->keys, "general.architecture", config->shape.family->name);
    assay_keys_set_text(&source->keys, "general.type", "model");
    assay_set_name(source, title);
    if (assay_convert_card(&source->keys, folder, repo, err) != 0)
        return -1;
    assay_shape_write(&source->keys, &config->shape);
    /* Binding the tensors first vouches for the size of the vocabulary. */
    struct assay_model *model =
        assay_source_seal(source, err) == 0 ? assay_model_open(source, err) : NULL;
    if (!model)
        return -1;
    free(model);
    if (assay_convert_tokenizer(&source->keys, folder, config->shape.vocabulary, err) != 0)
        return -1;
    return assay_keys_check(&source->keys, err);
}

static struct assay_source *convert(const char *name, const char *folder,
                                    const struct assay_config *config, const char *title,
                                    const char *repo, struct assay_error *err)
{
    struct assay_source *source = assay_convert_tensors(name, folder, config, err);
    if (source && describe(source, config, folder, title, repo, err) == 0)
        return source;
    assay_source_close(source);
    return NULL;
}

/* Turns .../models--OWNER--NAME/snapshots/COMMIT, a folder of Hugging Face's cache, into OWNER/NAME
 * in place. NULL for any other path. */
static const char *repo_of_snapshot(char *path)
{
    char *start = strstr(path, "/models--"), *end = start ? strstr(start, "/snapshots/") : NULL;
    char *dashes = end ? strstr(start + strlen("/models--"), "--") : NULL;
    if (!dashes || dashes + 2 >= end || strchr(start + 1, '/') != end)
        return NULL;
    *end = '\0';
    *dashes = '/';
    memmove(dashes + 1, dashes + 2, strlen(dashes + 2) + 1);
    return start + strlen("/models--");
}

struct assay_source *assay_checkpoint_open(const char *folder, struct assay_error *err)
{
    char path[PATH_MAX];
    struct assay_config config;
    if (assay_config_read(&config, folder, err) != 0)
        return NULL;
    if (!realpath(folder, path)) {
        assay_fail_errno(err, "%s", folder);
        return NULL;
    }
    const char *repo = repo_of_snapshot(path);
    return convert(folder, folder, &config, assay_base_name(repo ? repo : path), repo, err);
}

static int fetch_weights(const struct assay_hub *hub, struct assay_error *err)
{
    char single[PATH_MAX], index[PATH_MAX];
    if (assay_path(single, err, "%s/model.safetensors", hub->folder) != 0 ||
        assay_path(index, err, "%s.index.json", single) != 0 ||
        assay_hub_fetch(hub, "model.safetensors", false, err) != 0)
        return -1;
    if (assay_exists(single))
        return 0;
    if (!assay_exists(index))
        return assay_fail(err, "hf:%s has no weights in safetensors files", hub->repo);
    json_t *names = assay_shard_names(hub->folder, err);
    int status = names ? 0 : -1;
    for (void *at = json_object_iter(names); at && status == 0;
         at = json_object_iter_next(names, at))
        status = assay_hub_fetch(hub, json_object_iter_key(at), true, err);
    json_decref(names);
    return status;
}

struct assay_source *assay_checkpoint_download(const char *spec, struct assay_error *err)
{
    struct assay_hub hub;
    struct assay_config config;
    if (assay_hub_open(&hub, spec + strlen("hf:"), err) != 0 ||
        assay_hub_fetch(&hub, "config.json", true, err) != 0 ||
        assay_config_read(&config, hub.folder, err) != 0)
        return NULL;
    for (size_t i = 1; i < ASSAY_COUNT(small_files); i++)
        if (assay_hub_fetch(&hub, small_files[i], false, err) != 0)
            return NULL;
    struct assay_keys trial = {0};
    int status = assay_convert_tokenizer(&trial, hub.folder, config.shape.vocabulary, err);
    assay_keys_free(&trial);
    if (status != 0 || fetch_weights(&hub, err) != 0 || assay_hub_finish(&hub, err) != 0)
        return NULL;
    return convert(spec, hub.folder, &config, assay_base_name(hub.repo), hub.repo, err);
}
