/* Shortlists for the codebook types, for C and CUDA.
 *
 * Rounding each value of a group to its nearest level gives a pattern, which is seldom a point of
 * the codebook. For every pattern there is a list of the points nearest to it, nearest first, and a
 * search looks no further. The lists are long, so that a point which is exact where importance is
 * high, and far off where it is low, is still among them. */
#ifndef ASSAY_QUANTIZE_ENCODE_NEIGHBOURS_H
#define ASSAY_QUANTIZE_ENCODE_NEIGHBOURS_H

#include "gguf/portable.h"

enum assay_lattice {
    ASSAY_LATTICE_IQ1,
    ASSAY_LATTICE_IQ2_XXS,
    ASSAY_LATTICE_IQ2_XS,
    ASSAY_LATTICE_IQ2_S,
    ASSAY_LATTICE_IQ3_XXS,
    ASSAY_LATTICE_IQ3_S,
    ASSAY_LATTICE_LIMIT
};

enum {
    ASSAY_PATTERNS = 6561, /* 3^8; the IQ3 types have 8^4 */
    ASSAY_NEIGHBOURS = 128,
};

/* A pattern's number has its levels as digits, the first lowest. */
struct assay_neighbours {
    uint16_t points[ASSAY_PATTERNS][ASSAY_NEIGHBOURS]; /* packed as in codebooks.h */
    uint16_t index[ASSAY_PATTERNS]; /* in the codebook, of a pattern that is a point */
} __attribute__((aligned(64)));

#ifdef __CUDACC__
static __device__ struct assay_neighbours assay_neighbours[ASSAY_LATTICE_LIMIT];
#else
#include "gguf/types.h"

extern struct assay_neighbours assay_neighbours[ASSAY_LATTICE_LIMIT];

/* Builds the lists that `type` needs, unless that has been done, and returns its lattice; or
 * ASSAY_LATTICE_LIMIT for a type that has none. Safe from several threads. */
enum assay_lattice assay_prepare_neighbours(const struct assay_type *type);
#endif

#endif
