/* Scans of a shortlist of codebook points, for C and CUDA.
 *
 * At scale s, point g misses the values x by s (s B - A) plus a constant, where A = 2 sum(w x g)
 * and B = sum(w g g). A and B do not depend on s, so one scan finds the best point for several
 * scales at two operations each. Multiply-adds are explicit and a minimum is exact, so the result
 * does not depend on how the scan is divided among lanes. */
#ifndef ASSAY_QUANTIZE_ENCODE_SCAN_H
#define ASSAY_QUANTIZE_ENCODE_SCAN_H

#include "quantize/encode/neighbours.h"
#include "quantize/encode/search.h"
#include "quantize/encode/team.h"

enum {
    POINT_LANES = 8,
/* Running minima: one to a lane in a vector, but a GPU thread has the lanes in sequence. */
#ifdef __CUDACC__
    MINIMA = 1,
#else
    MINIMA = POINT_LANES,
#endif
    SCALES = 8, /* tried in one scan */
};

ASSAY_PORTABLE int dims_of(enum assay_lattice lattice)
{
    return lattice >= ASSAY_LATTICE_IQ3_XXS ? 4 : 8;
}

/* The value of level number `l`. Arithmetic vectorizes better than the tables in codebooks.h. */
ASSAY_PORTABLE float level_value(enum assay_lattice lattice, float l)
{
    if (lattice == ASSAY_LATTICE_IQ1)
        return l - 1;
    if (lattice == ASSAY_LATTICE_IQ3_S)
        return fmaf(l, 2, 1);
    if (lattice == ASSAY_LATTICE_IQ3_XXS)
        return fmaf(l, 8, l > 6 ? 6.0f : 4.0f);
    return fmaf(l, fmaf(l, 0.5f, 16.5f), 8);
}

/* A group of values, ready for a scan. */
struct target {
    float x[8], w[8];
    float twice_wx[8]; /* 2 w x */
};

/* The points near the target's values from `from` on, at `scale`. */
ASSAY_PORTABLE const uint16_t *shortlist(enum assay_lattice lattice, const struct target *t,
                                         int from, float scale)
{
    const int dims = dims_of(lattice), base = dims == 8 ? 3 : 8;
    const float low = level_value(lattice, 0), step = level_value(lattice, 1) - low;
    float inverse = reciprocal(scale * step);
    int pattern = 0;
    ASSAY_UNROLL
    for (int j = dims - 1; j >= 0; j--)
        pattern = pattern * base +
                  (int)nearest(t->x[from + j] * inverse - low / step, 0, (float)(base - 1));
    return assay_neighbours[lattice].points[pattern];
}

struct point_sums {
    float a[POINT_LANES], b[POINT_LANES];
    float g[POINT_LANES]; /* sum(w g) */
};

/* For the next 8 points of a list. */
ASSAY_PORTABLE void sum_points(struct point_sums *sums, enum assay_lattice lattice,
                               const uint16_t *list, const struct target *t, int from)
{
    const int dims = dims_of(lattice), bits = dims == 8 ? 2 : 3;
    int32_t points[POINT_LANES];
#ifdef __CUDACC__
    const uint4 packed = *(const uint4 *)list;
    const uint32_t pairs[4] = {packed.x, packed.y, packed.z, packed.w};
    EACH_LANE
    for (int lane = 0; lane < POINT_LANES; lane++)
        points[lane] = (int32_t)(pairs[lane / 2] >> 16 * (lane % 2));
#else
    for (int lane = 0; lane < POINT_LANES; lane++)
        points[lane] = list[lane];
#endif
    EACH_LANE
    for (int lane = 0; lane < POINT_LANES; lane++) {
        float a = 0, b = 0, sum = 0;
        ASSAY_UNROLL
        for (int j = 0; j < dims; j++) {
            float g =
                level_value(lattice, small_float(points[lane] >> bits * j & ((1 << bits) - 1)));
            float weighted = t->w[from + j] * g;
            a = fmaf(t->twice_wx[from + j], g, a);
            b = fmaf(weighted, g, b);
            sum += weighted;
        }
        sums->a[lane] = a;
        sums->b[lane] = b;
        sums->g[lane] = sum;
    }
}

ASSAY_PORTABLE float least_of(const float *minima)
{
    float least = minima[0];
    ASSAY_UNROLL
    for (int i = 1; i < MINIMA; i++)
        least = smaller(least, minima[i]);
    return least;
}

/* IQ1 adds `shift` to every coordinate. This is the part of the error that the point has no say in.
 */
ASSAY_PORTABLE float shift_cost(const struct target *t, float scale, float shift)
{
    float w = 0, twice_wx = 0;
    for (int j = 0; j < 8; j++) {
        w += t->w[j];
        twice_wx += t->twice_wx[j];
    }
    return shift * (scale * shift * w - twice_wx);
}

/* Adds to errors[c] the least error at scales[c] among the first `length` points near `guess`. */
ASSAY_PORTABLE void scan_scales(float *errors, const float *scales, enum assay_lattice lattice,
                                int length, const struct target *t, int from, float guess,
                                float shift)
{
    const uint16_t *list = shortlist(lattice, t, from, guess);
    const bool shifted = lattice == ASSAY_LATTICE_IQ1;
    float minima[SCALES][MINIMA];
    for (int c = 0; c < SCALES; c++)
        for (int i = 0; i < MINIMA; i++)
            minima[c][i] = INFINITY;
    KEEP_LOOP
    for (int first = 0; first < length; first += POINT_LANES) {
        struct point_sums sums;
        sum_points(&sums, lattice, list + first, t, from);
        ASSAY_UNROLL
        for (int c = 0; c < SCALES; c++) {
            EACH_LANE
            for (int lane = 0; lane < POINT_LANES; lane++) {
                float b = shifted ? fmaf(2 * shift, sums.g[lane], sums.b[lane]) : sums.b[lane];
                minima[c][lane % MINIMA] =
                    smaller(fmaf(scales[c], b, -sums.a[lane]), minima[c][lane % MINIMA]);
            }
        }
    }
    ASSAY_UNROLL
    for (int c = 0; c < SCALES; c++)
        errors[c] +=
            scales[c] * (least_of(minima[c]) + (shifted ? shift_cost(t, scales[c], shift) : 0));
}

struct found {
    int index; /* in the codebook */
    float error;
};

ASSAY_PORTABLE int index_of(enum assay_lattice lattice, int point)
{
    int pattern = 0;
    for (int j = 7; j >= 0; j--)
        pattern = 3 * pattern + (point >> 2 * j & 3);
    return assay_neighbours[lattice].index[dims_of(lattice) == 8 ? pattern : point];
}

/* The best of the first `length` points near `scale`; the earliest on a tie. */
ASSAY_PORTABLE struct found scan_points(enum assay_lattice lattice, int length,
                                        const struct target *t, int from, float scale, float shift)
{
    const bool shifted = lattice == ASSAY_LATTICE_IQ1;
    struct target moved = *t;
    for (int j = 0; shifted && j < 8; j++) {
        moved.x[j] -= scale * shift;
        moved.twice_wx[j] = 2 * moved.w[j] * moved.x[j];
    }
    const uint16_t *list = shortlist(lattice, &moved, from, scale);
    float minima[MINIMA];
    int places[MINIMA];
    for (int i = 0; i < MINIMA; i++) {
        minima[i] = INFINITY;
        places[i] = 0;
    }
    KEEP_LOOP
    for (int first = member() % SCANNERS * POINT_LANES; first < length;
         first += SCANNERS * POINT_LANES) {
        struct point_sums sums;
        sum_points(&sums, lattice, list + first, &moved, from);
        EACH_LANE
        for (int lane = 0; lane < POINT_LANES; lane++) {
            float error = fmaf(scale, sums.b[lane], -sums.a[lane]);
            places[lane % MINIMA] =
                error < minima[lane % MINIMA] ? first + lane : places[lane % MINIMA];
            minima[lane % MINIMA] = smaller(error, minima[lane % MINIMA]);
        }
    }
    float least = least_of(minima);
    int place = length - 1;
    for (int i = 0; i < MINIMA; i++) {
        int candidate = minima[i] == least ? places[i] : length;
        place = candidate < place ? candidate : place;
    }
    join_scans(&least, &place);
    struct found found = {index_of(lattice, list[place]),
                          scale * (least + (shifted ? shift_cost(t, scale, shift) : 0))};
    return found;
}

#endif
