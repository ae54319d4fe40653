#include "models/open.h"

#include "gguf/reader.h"
#include "models/hf/checkpoint.h"
#include "models/hf/fetch.h"

struct assay_source *assay_open_source(const char *spec, struct assay_error *err)
{
    if (assay_starts_with(spec, "hf:"))
        return assay_checkpoint_download(spec, err);
    if (assay_is_folder(spec))
        return assay_checkpoint_open(spec, err);
    if (!assay_exists(spec))
        assay_fail(err, "%s: no such file or folder (a model on the hub is written hf:OWNER/NAME)",
                   spec);
    else if (assay_ends_with(spec, ".safetensors"))
        assay_fail(err, "%s: not a GGUF file; give the checkpoint's folder instead", spec);
    else
        return assay_gguf_open(spec, err);
    return NULL;
}

int assay_load(struct assay_loaded *loaded, const char *spec, struct assay_error *err)
{
    loaded->source = assay_open_source(spec, err);
    loaded->model = NULL;
    if (!loaded->source)
        return -1;
    loaded->model = assay_model_open(loaded->source, err);
    return loaded->model ? 0 : -1;
}

void assay_unload(struct assay_loaded *loaded)
{
    free(loaded->model);
    assay_source_close(loaded->source);
    *loaded = (struct assay_loaded){0};
}
