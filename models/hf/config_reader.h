/* Reading config.json. A setting that changes the arithmetic in a way that GGUF cannot hold is
 * refused by name, unless llama.cpp has a close substitute for it: that gets a caveat. */
#ifndef ASSAY_MODELS_HF_CONFIG_READER_H
#define ASSAY_MODELS_HF_CONFIG_READER_H

#include "models/hf/config.h"

/* Reads and checks `folder`/config.json. */
int assay_config_read(struct assay_config *config, const char *folder, struct assay_error *err);

#endif
