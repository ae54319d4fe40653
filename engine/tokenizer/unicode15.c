#include "engine/tokenizer/unicode15.h"

#include <utf8proc.h>

/* An old character of each category: two of three bytes, and six of four. */
enum {
    SHORT_MARK = 0xce3,
    SHORT_SYMBOL = 0x2ffb,
    LETTER = 0x10000,
    HAN = 0x20000, /* a letter in the blocks that kimi-k2 takes for Han */
    MARK = 0x101fd,
    NUMBER = 0x10107,
    PUNCTUATION = 0x10100,
    SYMBOL = 0x1f600,
};

/* What versions 15.0 and 15.1 of the Unicode Character Database added to those categories. */
static const struct range {
    int32_t first, last, older;
} ranges[] = {
    {0xcf3, 0xcf3, SHORT_MARK},     {0xece, 0xece, SHORT_MARK},
    {0x2ffc, 0x2fff, SHORT_SYMBOL}, {0x31ef, 0x31ef, SHORT_SYMBOL},
    {0x10efd, 0x10eff, MARK},       {0x1123f, 0x11240, LETTER},
    {0x11241, 0x11241, MARK},       {0x11b00, 0x11b09, PUNCTUATION},
    {0x11f00, 0x11f01, MARK},       {0x11f02, 0x11f02, LETTER},
    {0x11f03, 0x11f03, MARK},       {0x11f04, 0x11f10, LETTER},
    {0x11f12, 0x11f33, LETTER},     {0x11f34, 0x11f3a, MARK},
    {0x11f3e, 0x11f42, MARK},       {0x11f43, 0x11f4f, PUNCTUATION},
    {0x11f50, 0x11f59, NUMBER},     {0x1342f, 0x1342f, LETTER},
    {0x13440, 0x13440, MARK},       {0x13441, 0x13446, LETTER},
    {0x13447, 0x13455, MARK},       {0x1b132, 0x1b132, LETTER},
    {0x1b155, 0x1b155, LETTER},     {0x1d2c0, 0x1d2d3, NUMBER},
    {0x1df25, 0x1df2a, LETTER},     {0x1e030, 0x1e06d, LETTER},
    {0x1e08f, 0x1e08f, MARK},       {0x1e4d0, 0x1e4eb, LETTER},
    {0x1e4ec, 0x1e4ef, MARK},       {0x1e4f0, 0x1e4f9, NUMBER},
    {0x1f6dc, 0x1f6dc, SYMBOL},     {0x1f774, 0x1f776, SYMBOL},
    {0x1f77b, 0x1f77f, SYMBOL},     {0x1f7d9, 0x1f7d9, SYMBOL},
    {0x1fa75, 0x1fa77, SYMBOL},     {0x1fa87, 0x1fa88, SYMBOL},
    {0x1faad, 0x1faaf, SYMBOL},     {0x1fabb, 0x1fabd, SYMBOL},
    {0x1fabf, 0x1fabf, SYMBOL},     {0x1face, 0x1facf, SYMBOL},
    {0x1fada, 0x1fadb, SYMBOL},     {0x1fae8, 0x1fae8, SYMBOL},
    {0x1faf7, 0x1faf8, SYMBOL},     {0x2b739, 0x2b739, HAN},
    {0x2ebf0, 0x2ee5d, LETTER},     {0x31350, 0x323af, LETTER},
};

static int compare(const void *character, const void *item)
{
    const int32_t code = *(const int32_t *)character;
    const struct range *range = item;
    return (code > range->last) - (code < range->first);
}

int assay_replace_unicode15(struct assay_buffer *copy, struct assay_string text,
                            struct assay_error *err)
{
    const uint8_t *bytes = (const uint8_t *)text.data;
    for (size_t at = 0; at < text.size; at++) {
        if (bytes[at] < 0xe0)
            continue;
        int32_t code;
        utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(text.size - at), &code);
        const struct range *range =
            bsearch(&code, ranges, ASSAY_COUNT(ranges), sizeof *ranges, compare);
        if (!range)
            continue;
        if (copy->size == 0)
            assay_buffer_append(copy, text.data, text.size);
        if (assay_buffer_check(copy, err) != 0)
            return -1;
        utf8proc_encode_char(range->older, (uint8_t *)copy->data + at);
    }
    return 0;
}
