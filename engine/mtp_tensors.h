/* Which tensors of a source are those of the MTP layer that is run (engine/mtp.h). It goes by keys
 * and names alone, so it also serves a source that cannot be opened as a model. */
#ifndef ASSAY_ENGINE_MTP_TENSORS_H
#define ASSAY_ENGINE_MTP_TENSORS_H

#include "gguf/source.h"

/* Whether `source` has an MTP layer that its family runs. */
bool assay_has_mtp_layer(const struct assay_source *source);

/* Whether that layer, or its own head, multiplies by `tensor`. */
bool assay_mtp_multiplies_by(const struct assay_source *source, const struct assay_tensor *tensor);

#endif
