#include "quantize/encode/neighbours.h"

#include <stdatomic.h>

#include "base/memory.h"
#include "gguf/codebooks.h"

enum {
    MOST_POINTS = 2048,
    MOST_DISTANCE = 4 * 7 * 7,
};

struct assay_neighbours assay_neighbours[ASSAY_LATTICE_LIMIT];

static const struct codebook {
    enum assay_type_id types[2];
    const uint16_t *points;
    size_t count, dims;
} codebooks[ASSAY_LATTICE_LIMIT] = {
    [ASSAY_LATTICE_IQ1] = {{ASSAY_IQ1_S, ASSAY_IQ1_M}, assay_iq1_points, 2048, 8},
    [ASSAY_LATTICE_IQ2_XXS] = {{ASSAY_IQ2_XXS, ASSAY_IQ2_XXS}, assay_iq2_xxs_points, 256, 8},
    [ASSAY_LATTICE_IQ2_XS] = {{ASSAY_IQ2_XS, ASSAY_IQ2_XS}, assay_iq2_xs_points, 512, 8},
    [ASSAY_LATTICE_IQ2_S] = {{ASSAY_IQ2_S, ASSAY_IQ2_S}, assay_iq2_s_points, 1024, 8},
    [ASSAY_LATTICE_IQ3_XXS] = {{ASSAY_IQ3_XXS, ASSAY_IQ3_XXS}, assay_iq3_xxs_points, 256, 4},
    [ASSAY_LATTICE_IQ3_S] = {{ASSAY_IQ3_S, ASSAY_IQ3_S}, assay_iq3_s_points, 512, 4},
};

/* A counting sort by squared distance, which keeps the codebook's order among equals. */
static void list_nearest(uint16_t *list, const struct codebook *book, const uint8_t *distances)
{
    size_t starts[MOST_DISTANCE + 2] = {0};
    for (size_t k = 0; k < book->count; k++)
        starts[distances[k] + 1]++;
    size_t furthest = 0;
    for (; starts[furthest + 1] + starts[furthest] < ASSAY_NEIGHBOURS; furthest++)
        starts[furthest + 1] += starts[furthest];
    for (size_t k = 0; k < book->count; k++)
        if (distances[k] <= furthest && starts[distances[k]] < ASSAY_NEIGHBOURS)
            list[starts[distances[k]]++] = book->points[k];
}

static void build(struct assay_neighbours *table, const struct codebook *book)
{
    const int bits = book->dims == 8 ? 2 : 3, base = book->dims == 8 ? 3 : 8;
    int8_t levels[8][MOST_POINTS] = {{0}};
    for (size_t k = 0; k < book->count; k++) {
        int pattern = 0;
        for (size_t j = book->dims; j-- > 0;) {
            levels[j][k] = (int8_t)assay_bits(book->points[k], bits * (int)j, bits);
            pattern = pattern * base + levels[j][k];
        }
        table->index[pattern] = (uint16_t)k;
    }
    for (int pattern = 0; pattern < (book->dims == 8 ? ASSAY_PATTERNS : 8 * 8 * 8 * 8); pattern++) {
        uint8_t distances[MOST_POINTS] = {0};
        int rest = pattern;
        for (size_t j = 0; j < book->dims; j++, rest /= base)
            for (size_t k = 0; k < book->count; k++)
                distances[k] +=
                    (uint8_t)((levels[j][k] - rest % base) * (levels[j][k] - rest % base));
        list_nearest(table->points[pattern], book, distances);
    }
}

enum assay_lattice assay_prepare_neighbours(const struct assay_type *type)
{
    static atomic_bool built[ASSAY_LATTICE_LIMIT];
    enum assay_lattice lattice = 0;
    while (lattice < ASSAY_LATTICE_LIMIT && codebooks[lattice].types[0] != type->id &&
           codebooks[lattice].types[1] != type->id)
        lattice++;
    if (lattice < ASSAY_LATTICE_LIMIT && !built[lattice]) {
#pragma omp critical(assay_neighbours)
        if (!built[lattice]) {
            build(&assay_neighbours[lattice], &codebooks[lattice]);
            built[lattice] = true;
        }
    }
    return lattice;
}
