/* Downloading a checkpoint or a LoRA adapter. */
#ifndef ASSAY_MODELS_HF_FETCH_H
#define ASSAY_MODELS_HF_FETCH_H

#include "hub/hub.h"

/* These three are for assay_hub_open. The first fetches a checkpoint or an adapter, with its
 * licence, but refuses what cannot be converted before the weights. The second fetches only an
 * adapter. */
int assay_fetch_model(struct assay_hub *hub, struct assay_error *err);
int assay_fetch_adapter(struct assay_hub *hub, struct assay_error *err);
int assay_fetch_config(struct assay_hub *hub, struct assay_error *err);

/* The two steps of a download, for another reader of the checkpoint. The second fetches the licence
 * too, and `chosen` is as safetensors.h takes it. */
int assay_fetch_small_files(struct assay_hub *hub, struct assay_error *err);
int assay_fetch_weights(struct assay_hub *hub, const char *chosen, struct assay_error *err);

#endif
