#include "engine/mixer.h"

const struct assay_mixer *const assay_mixers[] = {
    &assay_attention_mixer,
    &assay_mla_mixer,
    &assay_delta_net_mixer,
    NULL,
};
