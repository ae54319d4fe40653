/* The files beside a checkpoint's weights. */
#ifndef ASSAY_MODELS_HF_SIDE_FILES_H
#define ASSAY_MODELS_HF_SIDE_FILES_H

#include "gguf/source.h"

/* What a download must fetch, but for the weights. config.json is first, and NULL is last. */
extern const char *const assay_checkpoint_files[];

/* The files that show a PEFT adapter. NULL is last. */
extern const char *const assay_adapter_files[];

/* Lists the files `names` of `folder` among those that `source` reads. */
int assay_add_side_files(struct assay_source *source, const char *folder, const char *const *names,
                         struct assay_error *err);

/* Refuses a folder in which one of those is there but cannot be read, or makes the model other than
 * assay can convert: an adapter, or an unsupported pooling or quantization. It needs neither
 * config.json nor the weights, so a download can call it first. */
int assay_check_side_files(const char *folder, struct assay_error *err);

#endif
