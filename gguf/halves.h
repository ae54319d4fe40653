/* Conversions of fp16 with the F16C instructions. They give the same numbers as those of
 * portable.h. */
#ifndef ASSAY_GGUF_HALVES_H
#define ASSAY_GGUF_HALVES_H

#include <stddef.h>
#include <stdint.h>

/* Both do as many values as make whole vectors, and return that number. The processor must have
 * AVX2. */
size_t assay_from_f16_avx2(float *out, const uint16_t *halves, size_t count);
size_t assay_to_f16_avx2(uint16_t *halves, const float *values, size_t count);

#endif
