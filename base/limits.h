/* The most that a file from outside may hold or claim. Each is well above anything real, and low
 * enough that passing it is found out quickly and in little memory. docs/formats.md lists them. */
#ifndef ASSAY_BASE_LIMITS_H
#define ASSAY_BASE_LIMITS_H

#include <stdbool.h>
#include <stdint.h>

enum {
    ASSAY_MAX_TEXT_BYTES = 256 << 20,   /* to measure or calibrate on, once unpacked */
    ASSAY_MAX_PARSED_BYTES = 100 << 20, /* JSON, a tokenizer's file or a header */
    ASSAY_MAX_TYPED_BYTES = 4 << 20,    /* a recipe, a plan, a template or a card */
    ASSAY_MAX_JSON_VALUES = 1 << 22,
    ASSAY_MAX_JSON_DEPTH = 64,
    ASSAY_MAX_VOCABULARY = 1 << 22,
    ASSAY_MAX_ADDED_BYTES = 16 << 20,   /* of all added tokens; their index takes 84 for each */
    ASSAY_MAX_TEKKEN_BYTES = 384,       /* of a token; each way to cut it in two is looked up */
    ASSAY_MAX_TEKKEN_SPECIAL = 1 << 16, /* tokens */
    ASSAY_MAX_TIKTOKEN_BYTES = 1536,    /* of a token; finding its merge takes the square of that */
    ASSAY_MAX_CHAT_TEMPLATES = 256,
    ASSAY_MAX_CONTEXT = 1 << 20,
    ASSAY_MAX_CANDIDATES = 256, /* in one comparison, with each of their caches */
};

/* Whether `packed` bytes of one of the project's own files may stand for `unpacked`. */
static inline bool assay_is_backed(uint64_t unpacked, uint64_t packed)
{
    return unpacked <= 64 << 20 || unpacked / 256 <= packed;
}

#endif
