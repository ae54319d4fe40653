/* The encoders, compiled for any processor. */
#include "quantize/encode/lattices.h"
#include "quantize/encode/panel.h"
#include "quantize/encode/sub_blocks.h"
#include "quantize/encode/two_scales.h"

const struct assay_encoder assay_encoders_plain[ASSAY_TYPE_LIMIT] = {
#define ENCODER(type, fit, quick_fit, code, form)                                                  \
    [type] = {fit, quick_fit, code, form, encode_panel},
#include "quantize/encode/list.h"
};
