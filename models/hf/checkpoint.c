#include "models/hf/checkpoint.h"

#include <string.h>

#include "base/file.h"
#include "engine/model.h"
#include "gguf/naming.h"
#include "models/hf/card.h"
#include "models/hf/caveats.h"
#include "models/hf/partial.h"
#include "models/hf/sampling.h"
#include "models/hf/tensors.h"
#include "models/hf/tokenizer/tokenizer.h"

static int describe(struct assay_source *source, const struct assay_config *config,
                    const char *folder, const char *title, const char *repo,
                    struct assay_error *err)
{
    for (const char *const *name = assay_checkpoint_files; *name; name++) {
        char path[PATH_MAX];
        if (assay_path(path, err, "%s/%s", folder, *name) != 0)
            return -1;
        assay_source_add_file(source, path);
    }
    assay_keys_set_text(&source->keys, "general.type", "model");
    assay_set_name(source, title);
    if (assay_convert_card(&source->keys, folder, repo, err) != 0 ||
        assay_convert_sampling(&source->keys, folder, err) != 0)
        return -1;
    assay_hparams_write(&source->keys, &config->hparams);
    /* Binding the tensors first vouches for the size of the vocabulary. */
    if (assay_source_seal(source, err) != 0)
        return -1;
    struct assay_model *model = assay_model_open(source, err);
    if (!model)
        return -1;
    free(model);
    if (assay_convert_tokenizer(&source->keys, folder, config->hparams.vocab_size, err) != 0)
        return -1;
    assay_note_caveats(&source->keys);
    return assay_keys_check(&source->keys, err);
}

struct assay_source *assay_checkpoint_convert(const char *name, const char *folder,
                                              const struct assay_config *config, const char *title,
                                              const char *repo, struct assay_error *err)
{
    if (assay_check_side_files(folder, err) != 0)
        return NULL;
    struct assay_source *source = assay_convert_tensors(name, folder, config, err);
    if (source && describe(source, config, folder, title, repo, err) == 0)
        return source;
    assay_source_close(source);
    return NULL;
}

const char *assay_repo_of_snapshot(char *path)
{
    char *start = strstr(path, "/models--");
    if (!start)
        return NULL;
    char *end = strstr(start, "/snapshots/"), *dashes = strstr(start + strlen("/models--"), "--");
    if (!end || !dashes || dashes + 2 >= end || strchr(start + 1, '/') != end)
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
    /* An adapter comes without a config. */
    if (assay_check_side_files(folder, err) != 0 ||
        assay_refuse_partial_snapshot(folder, false, err) != 0 ||
        assay_config_read(&config, folder, err) != 0)
        return NULL;
    if (!realpath(folder, path)) {
        assay_fail_errno(err, "%s", folder);
        return NULL;
    }
    const char *repo = assay_repo_of_snapshot(path);
    return assay_checkpoint_convert(folder, folder, &config, assay_base_name(repo ? repo : path),
                                    repo, err);
}
