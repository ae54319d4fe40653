/* The vectors that stored.h and the unpackers are written in. An instruction set's file defines
 * VECTOR_BYTES before it includes them, and then the functions that are only declared here.
 * Each lane works for one row of a matrix. */
#ifndef ASSAY_KERNELS_CPU_VECTORS_H
#define ASSAY_KERNELS_CPU_VECTORS_H

#include "gguf/portable.h"

enum {
    WIDTH = VECTOR_BYTES / 4 /* lanes */
};

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t signed_words __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t bytes __attribute__((vector_size(VECTOR_BYTES)));

/* Lane j of out[i] gets word i of the 16 bytes at `from` + j * `stride`, for i < 4. */
ASSAY_PORTABLE void load_words(words *out, const char *from, size_t stride);

/* The same for i < WIDTH. */
ASSAY_PORTABLE void load_square(words *out, const char *from, size_t stride);

/* The low and the high fp16 number of each word. */
ASSAY_PORTABLE void split_halves(floats out[2], words pairs);

/* Replaces each byte, which is below 16, by that entry of `table`. */
ASSAY_PORTABLE words look_up(const int8_t table[16], words indices);

/* Byte i of each word becomes that byte of the word which byte i of `order` names, or 0 for 0x80.
 */
ASSAY_PORTABLE words reorder_bytes(words x, uint32_t order);

/* a * b + c, rounded once. */
ASSAY_PORTABLE floats fused(floats a, floats b, floats c);

ASSAY_PORTABLE floats splat(float x)
{
    return x - (floats){0}; /* adding would lose the sign of a zero */
}

ASSAY_PORTABLE floats half_of(words pairs, int which)
{
    floats halves[2];
    split_halves(halves, pairs);
    return halves[which];
}

ASSAY_PORTABLE floats to_floats(words integers)
{
    return __builtin_convertvector((signed_words)integers, floats);
}

/* The `count` bits of each word from bit `first` up. */
ASSAY_PORTABLE words bits_of(words x, int first, int count)
{
    return x >> first & ((1u << count) - 1);
}

/* The same of each byte. */
ASSAY_PORTABLE words byte_bits(words x, int first, int count)
{
    return x >> first & 0x01010101u * ((1u << count) - 1);
}

/* Byte `index` of consecutive words. */
ASSAY_PORTABLE words byte_of(const words *x, int index)
{
    return bits_of(x[index / 4], 8 * (index % 4), 8);
}

ASSAY_PORTABLE floats signed_byte(words x, int index)
{
    return to_floats((words)((signed_words)(x << (24 - 8 * index)) >> 24));
}

/* The same times 2^24, which takes one instruction less. More units can mask than can shuffle. */
ASSAY_PORTABLE floats raised_byte(words x, int index)
{
    if (index == 3)
        return to_floats(x & 0xff000000u);
    return to_floats(reorder_bytes(x, (uint32_t)index << 24 | 0x808080u));
}

/* Subtracts `n` from each byte. */
ASSAY_PORTABLE words less(words x, uint8_t n)
{
    return (words)((bytes)x - n);
}

/* Byte i of each word is `value` if bit `first` + i of the word is set, and else 0. `first` is a
 * multiple of 4. */
ASSAY_PORTABLE words spread_bits(words x, int first, uint8_t value)
{
    const words bits = (words){0} + (0x08040201u << first % 8),
                copies = reorder_bytes(x, 0x01010101u * (uint32_t)(first / 8));
    return (words)((bytes)((bytes)(copies & bits) == (bytes)bits) & value);
}

/* As load_words does, for `count` words, a multiple of 4. */
ASSAY_PORTABLE void load_many(words *out, const char *from, size_t stride, size_t count)
{
    size_t i = 0;
    ASSAY_UNROLL
    for (; i + WIDTH <= count; i += WIDTH)
        load_square(out + i, from + 4 * i, stride);
    ASSAY_UNROLL
    for (; i < count; i += 4)
        load_words(out + i, from + 4 * i, stride);
}

#endif
