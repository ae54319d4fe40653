/* A Hugging Face checkpoint as a source: the GGUF file that it converts to, without the file. */
#ifndef ASSAY_QUANTIZE_CONVERT_CHECKPOINT_H
#define ASSAY_QUANTIZE_CONVERT_CHECKPOINT_H

#include "gguf/source.h"

/* Everything but the weights' values is checked before either returns. */
struct assay_source *assay_checkpoint_open(const char *folder, struct assay_error *err);

/* `spec` is hf:OWNER/NAME[@REVISION]. A model that cannot be converted is refused before its
 * weights are downloaded. */
struct assay_source *assay_checkpoint_download(const char *spec, struct assay_error *err);

#endif
