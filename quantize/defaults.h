/* What a request leaves open: which files are calibrated, on what text, and at what effort. */
#ifndef ASSAY_QUANTIZE_DEFAULTS_H
#define ASSAY_QUANTIZE_DEFAULTS_H

#include "quantize/calibration.h"
#include "quantize/pool.h"

/* Whether the effort is left to the device: normal, or fast if the device cannot do GPTQ. */
bool assay_device_decides_effort(const struct assay_quantize_request *request);

/* Whether the request itself has every file calibrated. */
bool assay_calibrates_all(const struct assay_quantize_request *request);

/* Whether the model is run on a text for the file of this recipe. */
bool assay_calibrates_for(const struct assay_quantize_request *request,
                          const struct assay_source *source, const struct assay_recipe *recipe);

/* The request's params, for a file that is calibrated and for one that is not. */
struct assay_quantize_params assay_calibrated_params(const struct assay_quantize_request *request);
struct assay_quantize_params
assay_uncalibrated_params(const struct assay_quantize_request *request);

/* Unless a number of chunks was asked for, has a GPU want more of them, as far as it has room. */
void assay_lengthen_default_text(struct assay_calibration *calibration,
                                 struct assay_pool_thread *main_thread);

/* The params' joined_context: one in which the model's windows and indexers drop keys, unless the
 * request gave the chunks' length. A text that is too short for it gets a note. */
size_t assay_joined_context(const struct assay_quantize_request *request,
                            const struct assay_calibration *calibration);

/* Opens the device's linear algebra if the job needs it. If the device cannot do GPTQ, the effort
 * of the calibrated `params` becomes fast, where the device decides it; otherwise this fails. */
int assay_fit_effort(struct assay_quantize_params *params,
                     const struct assay_quantize_request *request, const struct assay_model *model,
                     struct assay_pool_thread *main_thread, bool has_sizes,
                     struct assay_error *err);

#endif
