/* A tensor's sensitivity is what it would add to the KLD in each type.
 *
 * Some of its rows are encoded in every type, which gives its loss against the Hessian. Then a
 * probe puts the whole tensor, in one coarse type, into the otherwise original model. The KLD that
 * the probe measures says what a unit of that loss costs. Where there is room for a backward
 * pass, that estimates all those KLDs at once instead. */
#ifndef ASSAY_QUANTIZE_ALLOCATE_SENSITIVITY_H
#define ASSAY_QUANTIZE_ALLOCATE_SENSITIVITY_H

#include "datasets/chunks.h"
#include "engine/activations.h"
#include "engine/model.h"
#include "eval/llama_engine/settings.h"
#include "quantize/gptq/hessian.h"

struct assay_sensitivity {
    float weights[ASSAY_TYPE_LIMIT]; /* from rounding them */
    float inputs[ASSAY_ROUNDINGS];   /* from each of assay_byte_roundings */
};

/* Whether `tensor` can be encoded as `type`, which may be a gap in the table. */
bool assay_type_fits(const struct assay_type *type, const struct assay_tensor *tensor);

/* One for each tensor of the model's source, to be released with free(). They are kept in the
 * cache, by the model's content, the engine, the method and the tokens. Scratch files go to
 * `folder`. */
struct assay_sensitivity *assay_sensitivities(const struct assay_model *model,
                                              const struct assay_llama_engine *engine,
                                              const struct assay_chunks *chunks,
                                              struct assay_pool_thread *main_thread,
                                              const char *folder, struct assay_error *err);

/* The KLD that is expected of a tensor in `type`. */
double assay_expected_kld(const struct assay_sensitivity *sensitivity,
                          const struct assay_type *type,
                          enum assay_activation_rounding activations);

#endif
