/* A PEFT adapter as a source: the GGUF adapter that llama.cpp loads with --lora. */
#ifndef ASSAY_MODELS_HF_LORA_GGUF_ADAPTER_H
#define ASSAY_MODELS_HF_LORA_GGUF_ADAPTER_H

#include "gguf/source.h"
#include "models/hf/config.h"

/* A source that has the factors in `folder`, in a `type` of floats, and the keys that llama.cpp
 * reads, but no seal yet. `config` is the base model's. */
struct assay_source *assay_convert_lora(const char *name, const char *folder,
                                        const struct assay_config *config,
                                        const struct assay_type *type, struct assay_error *err);

#endif
