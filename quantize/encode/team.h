/* The threads that encode one row together, for C and CUDA. They are called its *members*.
 *
 * GPTQ makes a row one long chain of dependent steps, so a GPU needs several threads to a row to
 * be busy. Its kernel defines ASSAY_ENCODE_IN_TEAMS. Everywhere else a team is one thread.
 *
 * All members run the same code on the same values, but divide independent trials among them and
 * then copy the results. Sums keep their order, so a team's size changes no byte. An array that a
 * member indexes by a variable lies in memory, and those of all threads overflow a GPU's caches. */
#ifndef ASSAY_QUANTIZE_ENCODE_TEAM_H
#define ASSAY_QUANTIZE_ENCODE_TEAM_H

#include <stddef.h>

#include "gguf/portable.h"

#ifdef ASSAY_ENCODE_IN_TEAMS

enum {
    TEAM = 16,
    SCANNERS = 4, /* neighbouring members that share a scan of codebook points */
};

ASSAY_PORTABLE int member(void)
{
    return threadIdx.x % TEAM;
}

/* The warp's mask for the `count` neighbouring members that this thread is among. */
ASSAY_PORTABLE unsigned members_mask(int count)
{
    return ((1u << count) - 1) << (threadIdx.x % 32 / count * count);
}

/* Orders the members' accesses to shared memory. */
ASSAY_PORTABLE void team_barrier(void)
{
    __syncwarp(members_mask(TEAM));
}

/* Gives every member what `owner` has in `data`, which is whole, aligned words. */
ASSAY_PORTABLE void copy_from_member(void *data, int bytes, int owner)
{
    char *words = (char *)__builtin_assume_aligned(data, 4);
    for (int at = 0; at < bytes; at += 4) {
        uint32_t word;
        memcpy(&word, words + at, 4);
        word = __shfl_sync(members_mask(TEAM), word, owner, TEAM);
        memcpy(words + at, &word, 4);
    }
}

/* Gives the scanners the least of their errors, and the earliest place that has it. */
ASSAY_PORTABLE void join_scans(float *least, int *place)
{
    for (int step = 1; step < SCANNERS; step *= 2) {
        const float error = __shfl_xor_sync(members_mask(SCANNERS), *least, step);
        const int other = __shfl_xor_sync(members_mask(SCANNERS), *place, step);
        if (error < *least || (error == *least && other < *place)) {
            *least = error;
            *place = other;
        }
    }
}

#else

enum {
    TEAM = 1,
    SCANNERS = 1,
};

ASSAY_PORTABLE int member(void)
{
    return 0;
}

ASSAY_PORTABLE void team_barrier(void)
{
}

ASSAY_PORTABLE void copy_from_member(const void *data, int bytes, int owner)
{
    (void)data;
    (void)bytes;
    (void)owner;
}

ASSAY_PORTABLE void join_scans(const float *least, const int *place)
{
    (void)least;
    (void)place;
}

#endif

/* Member i % TEAM makes item i of a list, and keeps it at [i / TEAM] of its `own` array, which on a
 * GPU is then in registers. This gives every member that item. */
ASSAY_PORTABLE void get_item(void *item, const void *own, int item_bytes, int i)
{
    memcpy(item, (const char *)own + (ptrdiff_t)(i / TEAM) * item_bytes, (size_t)item_bytes);
    copy_from_member(item, item_bytes, i % TEAM);
}

/* The same for a whole list. */
ASSAY_PORTABLE void get_items(void *items, const void *own, int item_bytes, int count)
{
    ASSAY_UNROLL
    for (int i = 0; i < count; i++)
        get_item((char *)items + (ptrdiff_t)i * item_bytes, own, item_bytes, i);
}

#endif
