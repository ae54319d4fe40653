/* A checkpoint on the hub as a source. */
#ifndef ASSAY_MODELS_HF_FETCH_H
#define ASSAY_MODELS_HF_FETCH_H

#include "gguf/source.h"
#include "hub/hub.h"

/* `spec` is hf:OWNER/NAME[@REVISION]. A model that cannot be converted is refused before its
 * weights are downloaded. The licence is fetched too, to lie beside them. */
struct assay_source *assay_checkpoint_download(const char *spec, struct assay_error *err);

/* The two steps of a download, for another reader of the checkpoint. The second fetches the licence
 * too, and `chosen` is as safetensors.h takes it. */
int assay_fetch_small_files(struct assay_hub *hub, struct assay_error *err);
int assay_fetch_weights(struct assay_hub *hub, const char *chosen, struct assay_error *err);

#endif
