#include "quantize/convert/fetch.h"

#include <string.h>

#include "hub/hub.h"
#include "quantize/convert/checkpoint.h"
#include "quantize/convert/safetensors.h"
#include "quantize/convert/tokenizer/tokenizer.h"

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
    for (const char *const *name = assay_checkpoint_files + 1; *name; name++)
        if (assay_hub_fetch(&hub, *name, false, err) != 0)
            return NULL;
    struct assay_keys trial = {0};
    int status = assay_convert_tokenizer(&trial, hub.folder, config.shape.vocabulary, err);
    assay_keys_free(&trial);
    if (status != 0 || fetch_weights(&hub, err) != 0 || assay_hub_finish(&hub, err) != 0)
        return NULL;
    return assay_checkpoint_convert(spec, hub.folder, &config, assay_base_name(hub.repo), hub.repo,
                                    err);
}
