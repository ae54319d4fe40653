/* A checkpoint's defaults for sampling, from generation_config.json, as llama.cpp's keys. */
#ifndef ASSAY_MODELS_HF_SAMPLING_H
#define ASSAY_MODELS_HF_SAMPLING_H

#include "gguf/keys.h"

int assay_convert_sampling(struct assay_keys *keys, const char *folder, struct assay_error *err);

#endif
