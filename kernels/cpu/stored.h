/* The loops that read a matrix as it is stored, for each instruction set with vectors to include.
 * A lane takes one row of the matrix through its columns in order, so a sum has the bits that a
 * tile gives it. The rows are transposed while they are still packed, which moves the fewest bytes.
 */
#ifndef ASSAY_KERNELS_CPU_STORED_H
#define ASSAY_KERNELS_CPU_STORED_H

#include "base/memory.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/unpack_lattices.h"

enum {
    /* Groups of WIDTH rows that are summed side by side, to hide an FMA's latency. More than 32
     * rows at once are slower to fetch. */
    CHAINS = WIDTH < 16 ? 4 : 2,
    BAND = CHAINS * WIDTH,
    STEP = 256, /* columns at a time: a multiple of every type's block */
    LINE = 64,
};

static unpacker *const unpackers[ASSAY_TABLE_LIMIT] = {
    [ASSAY_Q4_0] = unpack_q4_0,       [ASSAY_Q4_1] = unpack_q4_1,
    [ASSAY_Q5_0] = unpack_q5_0,       [ASSAY_Q5_1] = unpack_q5_1,
    [ASSAY_Q8_0] = unpack_q8_0,       [ASSAY_IQ4_NL] = unpack_iq4_nl,
    [ASSAY_IQ4_XS] = unpack_iq4_xs,   [ASSAY_MXFP4] = unpack_mxfp4,
    [ASSAY_Q2_K] = unpack_q2_k,       [ASSAY_Q3_K] = unpack_q3_k,
    [ASSAY_Q4_K] = unpack_q4_k,       [ASSAY_Q5_K] = unpack_q5_k,
    [ASSAY_Q6_K] = unpack_q6_k,       [ASSAY_IQ1_S] = unpack_iq1_s,
    [ASSAY_IQ1_M] = unpack_iq1_m,     [ASSAY_IQ2_XXS] = unpack_iq2_xxs,
    [ASSAY_IQ2_XS] = unpack_iq2_xs,   [ASSAY_IQ2_S] = unpack_iq2_s,
    [ASSAY_IQ3_XXS] = unpack_iq3_xxs, [ASSAY_IQ3_S] = unpack_iq3_s,
};

static bool reads(const struct assay_view *matrix)
{
    const enum assay_type_id id = matrix->type->id;
    const bool is_float = id == ASSAY_F32 || id == ASSAY_F16 || id == ASSAY_BF16;
    return is_float ? matrix->cols % 8 == 0 : unpackers[id] != NULL;
}

/* WIDTH rows of up to STEP columns. */
struct group {
    const char *data;
    size_t stride;
};

struct spare_rows {
    char rows[WIDTH][STEP * sizeof(float)];
};

/* The rows from `row` on, and `size` bytes of each from byte `at` on. Rows beyond the matrix are
 * zeros, and the group that the matrix ends in is copied to `spare`. */
ASSAY_PORTABLE struct group group_at(struct spare_rows *spare, const struct assay_view *matrix,
                                     size_t row, size_t at, size_t size)
{
    static const char zeros[sizeof *spare->rows];
    if (row >= matrix->rows)
        return (struct group){zeros, 0};
    const char *data = (const char *)assay_view_row(matrix, row) + at;
    if (row + WIDTH <= matrix->rows)
        return (struct group){data, matrix->stride};
    for (size_t j = 0; j < WIDTH; j++)
        memcpy(spare->rows[j], row + j < matrix->rows ? data + j * matrix->stride : zeros, size);
    return (struct group){spare->rows[0], sizeof *spare->rows};
}

/* The columns that a word of a float type holds. Returns their number. */
ASSAY_PORTABLE size_t floats_in(floats out[2], words word, enum assay_type_id id)
{
    if (id == ASSAY_F16) {
        split_halves(out, word);
        return 2;
    }
    out[0] = (floats)(id == ASSAY_F32 ? word : word << 16);
    out[1] = (floats)(word & 0xffff0000u);
    return id == ASSAY_F32 ? 1 : 2;
}

/* Only MXFP4 has scales so small that they cannot be divided exactly. */
ASSAY_PORTABLE floats weight_of(const struct run *run, int i, bool tiny_scales)
{
    if (tiny_scales)
        return fused(signed_byte(run->codes[i / 4], i % 4), run->scale, run->offset);
    return fused(raised_byte(run->codes[i / 4], i % 4), run->scale * 0x1p-24f, run->offset);
}

/* The processor cannot foresee reads that go down the columns, so the next band's bytes are asked
 * for in order, as fast as this band's are used. */
struct prefetch {
    const char *data;
    size_t at, end;
};

ASSAY_PORTABLE void prefetch_more(struct prefetch *ahead, size_t size)
{
    const size_t end = assay_min(ahead->at + size, ahead->end);
    for (size_t at = (ahead->at + LINE - 1) / LINE * LINE; at < end; at += LINE)
        __builtin_prefetch(ahead->data + at, 0, 2);
    ahead->at = end;
}

/* Takes `count` words from word `first` on. */
ASSAY_PORTABLE void sum_words(floats *sums, const struct group *groups, const float *x,
                              size_t first, size_t count, struct prefetch *ahead,
                              enum assay_type_id id)
{
    words loaded[CHAINS][WIDTH];
    prefetch_more(ahead, CHAINS * count * sizeof **loaded);
    ASSAY_UNROLL
    for (size_t c = 0; c < CHAINS; c++)
        load_many(loaded[c], groups[c].data + 4 * first, groups[c].stride, count);
    ASSAY_UNROLL
    for (size_t i = 0; i < count; i++) {
        ASSAY_UNROLL
        for (size_t c = 0; c < CHAINS; c++) {
            floats w[2];
            const size_t n = floats_in(w, loaded[c][i], id);
            ASSAY_UNROLL
            for (size_t j = 0; j < n; j++)
                sums[c] = fused(splat(x[n * (first + i) + j]), w[j], sums[c]);
        }
    }
}

ASSAY_PORTABLE void sum_floats(floats *sums, const struct group *groups, const float *x,
                               size_t cols, struct prefetch *ahead, enum assay_type_id id)
{
    const size_t count = id == ASSAY_F32 ? cols : cols / 2;
    size_t i = 0;
    for (; i + WIDTH <= count; i += WIDTH)
        sum_words(sums, groups, x, i, WIDTH, ahead, id);
    for (; i < count; i += 4)
        sum_words(sums, groups, x, i, 4, ahead, id);
}

static void unpack(struct run *runs, struct group group, size_t cols, const struct assay_type *type)
{
    for (size_t k = 0; k < cols; k += type->block_weights, group.data += type->block_bytes)
        unpackers[type->id](runs + k / RUN, group.data, group.stride);
}

ASSAY_PORTABLE void sum_codes(floats *sums, const struct group *groups, const float *x, size_t cols,
                              struct prefetch *ahead, const struct assay_type *type,
                              bool tiny_scales)
{
    struct run runs[CHAINS][STEP / RUN];
    const size_t count = type->block_weights / RUN, run_bytes = BAND * type->block_bytes / count;
    for (size_t c = 0; c < CHAINS; c++)
        unpack(runs[c], groups[c], cols, type);
    for (size_t r = 0; r < cols / RUN; r++, x += RUN) {
        prefetch_more(ahead, run_bytes);
        ASSAY_UNROLL
        for (int i = 0; i < RUN; i++) {
            ASSAY_UNROLL
            for (size_t c = 0; c < CHAINS; c++)
                sums[c] = fused(splat(x[i]), weight_of(&runs[c][r], i, tiny_scales), sums[c]);
        }
    }
}

/* Adds `cols` more terms to each sum. */
static void sum_step(floats totals[CHAINS], const struct group *groups, const float *x, size_t cols,
                     struct prefetch *prefetch, const struct assay_type *type)
{
    floats sums[CHAINS];
    struct prefetch ahead = *prefetch;
    ASSAY_UNROLL
    for (size_t c = 0; c < CHAINS; c++)
        sums[c] = totals[c];
    if (type->id == ASSAY_F32)
        sum_floats(sums, groups, x, cols, &ahead, ASSAY_F32);
    else if (type->id == ASSAY_F16)
        sum_floats(sums, groups, x, cols, &ahead, ASSAY_F16);
    else if (type->id == ASSAY_BF16)
        sum_floats(sums, groups, x, cols, &ahead, ASSAY_BF16);
    else if (type->id == ASSAY_MXFP4)
        sum_codes(sums, groups, x, cols, &ahead, type, true);
    else
        sum_codes(sums, groups, x, cols, &ahead, type, false);
    ASSAY_UNROLL
    for (size_t c = 0; c < CHAINS; c++)
        totals[c] = sums[c];
    *prefetch = ahead;
}

static void matvec(float *out, const struct assay_view *matrix, const float *x, size_t part,
                   float scale)
{
    const struct assay_type *type = matrix->type;
    const size_t row_bytes = assay_row_bytes(type, matrix->cols),
                 step = assay_row_bytes(type, STEP);
    struct prefetch ahead = {.data = matrix->data,
                             .end = matrix->stride == row_bytes ? matrix->rows * row_bytes : 0};
    struct spare_rows spare;
    prefetch_more(&ahead, BAND * row_bytes);
    for (size_t row = 0; row < matrix->rows; row += BAND) {
        const size_t out_bytes = assay_min(BAND, matrix->rows - row) * sizeof *out;
        floats results[CHAINS] = {0}, sums[CHAINS] = {0};
        memcpy(results, out + row, out_bytes);
        ahead.at = (row + BAND) * row_bytes;
        for (size_t k = 0, at = 0; k < matrix->cols; k += STEP, at += step) {
            const size_t end = assay_min(k + STEP, matrix->cols);
            struct group groups[CHAINS];
            for (size_t c = 0; c < CHAINS; c++)
                groups[c] =
                    group_at(&spare, matrix, row + c * WIDTH, at, assay_min(step, row_bytes - at));
            sum_step(sums, groups, x + k, end - k, &ahead, type);
            for (size_t c = 0; (end == matrix->cols || end % part == 0) && c < CHAINS; c++) {
                results[c] = fused(splat(scale), sums[c], results[c]);
                sums[c] = splat(0);
            }
        }
        memcpy(out + row, results, out_bytes);
    }
}

/* Column k of the group goes to out[k * pitch]. */
ASSAY_PORTABLE void store_floats(floats *out, size_t pitch, struct group group, size_t cols,
                                 enum assay_type_id id)
{
    for (size_t at = 0; at < (id == ASSAY_F32 ? 4 : 2) * cols; at += 16) {
        words loaded[4];
        load_words(loaded, group.data + at, group.stride);
        ASSAY_UNROLL
        for (size_t i = 0; i < 4; i++) {
            floats w[2];
            const size_t n = floats_in(w, loaded[i], id);
            ASSAY_UNROLL
            for (size_t j = 0; j < n; j++, out += pitch)
                *out = w[j];
        }
    }
}

static void store_codes(floats *out, size_t pitch, struct group group, size_t cols,
                        const struct assay_type *type)
{
    struct run runs[STEP / RUN];
    unpack(runs, group, cols, type);
    for (size_t r = 0; r < cols / RUN; r++) {
        ASSAY_UNROLL
        for (int i = 0; i < RUN; i++, out += pitch)
            *out = weight_of(&runs[r], i, true);
    }
}

static void store_group(floats *out, size_t pitch, struct group group, size_t cols,
                        const struct assay_type *type)
{
    if (type->id == ASSAY_F32)
        store_floats(out, pitch, group, cols, ASSAY_F32);
    else if (type->id == ASSAY_F16)
        store_floats(out, pitch, group, cols, ASSAY_F16);
    else if (type->id == ASSAY_BF16)
        store_floats(out, pitch, group, cols, ASSAY_BF16);
    else
        store_codes(out, pitch, group, cols, type);
}

static void pack(float *panels, size_t panel, const struct assay_view *matrix)
{
    const struct assay_type *type = matrix->type;
    struct spare_rows spare;
    for (size_t row = 0; row < assay_round_up(matrix->rows, panel); row += WIDTH)
        for (size_t k = 0; k < matrix->cols; k += STEP) {
            const size_t cols = assay_min(STEP, matrix->cols - k);
            float *to = panels + (row / panel * matrix->cols + k) * panel + row % panel;
            store_group((floats *)to, panel / WIDTH,
                        group_at(&spare, matrix, row, assay_row_bytes(type, k),
                                 assay_row_bytes(type, cols)),
                        cols, type);
        }
}

#endif
