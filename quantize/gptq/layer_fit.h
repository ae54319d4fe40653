/* Fitting the layer-wise pass into a device's memory. */
#ifndef ASSAY_QUANTIZE_GPTQ_LAYER_FIT_H
#define ASSAY_QUANTIZE_GPTQ_LAYER_FIT_H

#include "engine/pass.h"
#include "quantize/pool.h"

/* It does not say which tensors are encoded, so that no file's tiles depend on the other files. */
struct assay_layer_work {
    const struct assay_model *model;
    struct assay_pool_thread *main_thread;
    size_t chunks, context;
    size_t partial_passes;                      /* that run beside the original's, for GPTAQ */
    enum assay_activation_rounding activations; /* of those */
};

/* The ways to save memory. None of them changes a file's bytes. */
struct assay_layer_savings {
    /* The residual streams wait on the host, and the passes and the rounding take turns. */
    bool offloads;
    size_t kept_tokens; /* as in struct assay_gptq_context; always 0 for GPTAQ */
};

/* Chooses the quickest savings and batch limits that fit, and sets the back end's limits. */
int assay_fit_layer_work(struct assay_layer_savings *savings, const struct assay_layer_work *work,
                         struct assay_error *err);

/* The same, for a caller that only asks. */
bool assay_layer_work_fits(const struct assay_layer_work *work);

/* Opens one of the passes of such work. */
struct assay_pass *assay_open_calibration_pass(const struct assay_model *model,
                                               struct assay_backend *backend, size_t context,
                                               enum assay_activation_rounding activations,
                                               bool offloads, struct assay_error *err);

#endif
