/* The encoders, compiled for any processor. */
#include "quantize/encode/encoders.h"
#include "quantize/encode/lanes.h"
#include "quantize/encode/lattices.h"
#include "quantize/encode/two_scales.h"

const struct assay_encoder assay_encoders_plain[ASSAY_TYPE_LIMIT] = {
#define ENCODER(type, fit, quick_fit, code) [type] = {fit, quick_fit, code},
#include "quantize/encode/list.h"
};

const struct assay_feedback_loops assay_feedback_plain = {try_grids, carry};
