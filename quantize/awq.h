/* AWQ-style scaling (as in AWQ and SmoothQuant) gives a model other weights that compute the same
 * function. A channel that is large on the calibration text is scaled down where it is produced, in
 * a norm's gain or a row of a gated network, and its columns are scaled up in the matrices that
 * read it. Those columns then get a finer share of their blocks' range, and the input has fewer
 * outliers when llama.cpp rounds it to 8 bits. */
#ifndef ASSAY_QUANTIZE_AWQ_H
#define ASSAY_QUANTIZE_AWQ_H

#include "engine/model.h"
#include "quantize/imatrix/imatrix.h"

/* A source with the tensors of `model`'s, which it borrows, in their order. Those that change are
 * F32. Channels that would touch a tensor that is `frozen` stay as they are. */
struct assay_source *assay_awq_scale(const struct assay_model *model,
                                     const struct assay_imatrix *imatrix, const bool *frozen,
                                     struct assay_error *err);

#endif
