/* What a mix's rules may ask about each tensor. It goes by names and a few keys alone, so it serves
 * any architecture, one that the engine cannot run included. */
#ifndef ASSAY_QUANTIZE_FACTS_H
#define ASSAY_QUANTIZE_FACTS_H

#include "gguf/quantizable.h"
#include "quantize/mixes.h"

/* Like assay_is_quantizable, but false also for the tensors that every mix copies in the
 * architecture of `source` alone. No family that the engine runs has any. */
bool assay_is_quantizable_in(const struct assay_source *source, const struct assay_tensor *tensor);

/* Whether the model's logits do not depend on the tensor: those of MTP (NextN) layers, and the key
 * and value matrices of layers that share another's KV cache. */
bool assay_is_unevaluated(const struct assay_source *source, const struct assay_tensor *tensor);

/* Whether calibration never reaches the tensor: those, but for the matrices of an MTP layer that
 * the engine runs. */
bool assay_is_uncalibrated(const struct assay_source *source, const struct assay_tensor *tensor);

/* Whether a tensor of this name is a table of token embeddings. */
bool assay_is_embedding(const char *name);

/* A set of enum assay_fact for each tensor, but for those about the imatrix. Release with free().
 */
unsigned *assay_tensor_facts(const struct assay_source *source, struct assay_error *err);

bool assay_is_of_mtp_layer(const struct assay_source *source, const struct assay_tensor *tensor);

/* Whether a matrix may be given a .scale tensor. Unless it drafts, llama.cpp refuses a file that
 * has one in an MTP layer. Some of its architectures would load one and not apply it, so this holds
 * only in those that assay runs. */
bool assay_can_add_scale(const struct assay_source *source, const struct assay_tensor *matrix);

/* Whether the architecture is one of those. */
bool assay_is_of_known_family(const struct assay_source *source);

#endif
