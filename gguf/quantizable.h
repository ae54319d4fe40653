/* Which tensors a quantized GGUF file keeps as they are, by their names alone. */
#ifndef ASSAY_GGUF_QUANTIZABLE_H
#define ASSAY_GGUF_QUANTIZABLE_H

#include "gguf/source.h"

/* Whether `name` contains one of `parts`, a list that ends with NULL. A part that starts with ^
 * must start the name. */
bool assay_name_has_part(const char *name, const char *const *parts);

/* False for vectors, norms, routers and the other tensors that every mix copies. */
bool assay_is_quantizable(const struct assay_tensor *tensor);

#endif
