/* A model's name, and file names by the GGUF convention: BASE-SIZE-FINETUNE-VERSION-TYPE.gguf. */
#ifndef ASSAY_GGUF_NAMING_H
#define ASSAY_GGUF_NAMING_H

#include "gguf/source.h"

/* Sets general.name, basename, size_label and finetune from a name such as SmolLM2-135M-Instruct.
 * A name without a size gets one from the number of weights. */
void assay_set_name(struct assay_source *source, const char *name);

/* Appends the file name up to the type, without the dash. It has only letters, digits and "._-".
 * A projector's starts with mmproj-, and has a size only if the model's name has. */
void assay_append_file_stem(struct assay_buffer *out, const struct assay_source *source);

/* Whether it is a multimodal projector. */
bool assay_is_projector(const struct assay_source *source);

#endif
