/* The table of encoders. Every instruction set writes the same bytes. */
#ifndef ASSAY_QUANTIZE_ENCODE_ENCODERS_H
#define ASSAY_QUANTIZE_ENCODE_ENCODERS_H

#include "kernels/cpu/cpu.h"
#include "quantize/encode/gptq.h"

/* Encoding has two steps, so that a caller may change values between one group and the next. In
 * both, `w` is the importance of each value of `x`; search.h gives their ranges. */
struct assay_encoder {
    /* Chooses the scales of a zeroed block for all its values. */
    void (*fit)(void *block, const float *x, const float *w);
    /* Like `fit`, for a job without an imatrix. The oldest types then search less. */
    void (*quick_fit)(void *block, const float *x, const float *w);
    /* Chooses the codes of group `g`, the 8 values `x`, against the scales as they are stored. It
     * replaces any codes that the group had. */
    void (*code)(void *block, const float *x, const float *w, int g);
    struct assay_sub_block_form form;
    /* Encodes with GPTQ, and leaves in `panel->x` what `out` decodes to. Returns the sum of w times
     * the square of each residual. */
    float (*encode_panel)(void *out, const struct assay_encoder *self, struct assay_panel *panel);
};

extern const struct assay_encoder assay_encoders_plain[ASSAY_TYPE_LIMIT],
    assay_encoders_avx2[ASSAY_TYPE_LIMIT], assay_encoders_avx512[ASSAY_TYPE_LIMIT];

/* NULL if `type` has none. */
const struct assay_encoder *assay_encoder_for(const struct assay_type *type, enum assay_isa isa);

/* Whether weights can be written as `type`, by an encoder or by plain rounding. */
bool assay_can_encode(const struct assay_type *type);

/* Encodes `count` finite values, a whole number of blocks, with an importance for each, or with
 * NULL for equal ones. */
void assay_encode(void *out, const struct assay_type *type, const float *x, const float *importance,
                  bool quick, size_t count, enum assay_isa isa);

#endif
