/* A checkpoint on the hub as a source. */
#ifndef ASSAY_MODELS_HF_FETCH_H
#define ASSAY_MODELS_HF_FETCH_H

#include "gguf/source.h"

/* `spec` is hf:OWNER/NAME[@REVISION]. A model that cannot be converted is refused before its
 * weights are downloaded. The licence is fetched too, to lie beside them. */
struct assay_source *assay_checkpoint_download(const char *spec, struct assay_error *err);

#endif
