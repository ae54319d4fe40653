#include "base/gzip_sums.h"

#include <stdint.h>
#include <string.h>

enum {
    MOST_FALSE_STARTS = 4 /* chance makes one in 256 MiB */
};

/* What ends a member, little-endian like the host. */
struct trailer {
    uint32_t crc, size;
};

static uint32_t crc_of(const uint32_t table[256], const char *bytes, size_t size)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++)
        crc = table[(crc ^ (unsigned char)bytes[i]) & 0xff] ^ crc >> 8;
    return ~crc;
}

bool assay_gzip_sums_match(struct assay_string gzip, struct assay_string content)
{
    uint32_t table[256];
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++)
            table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xedb88320 : 0);
    }
    if (gzip.size < sizeof(struct trailer))
        return false;

    /* A member starts where the magic number follows a trailer that is true. */
    struct trailer trailer;
    const char *end = gzip.data + gzip.size, *at = gzip.data + sizeof trailer;
    for (size_t false_starts = 0; false_starts < MOST_FALSE_STARTS; at++) {
        at = memmem(at, (size_t)(end - at), "\x1f\x8b\x08", 3);
        if (!at)
            break;
        memcpy(&trailer, at - sizeof trailer, sizeof trailer);
        if (trailer.size > content.size)
            continue;
        if (crc_of(table, content.data, trailer.size) == trailer.crc)
            content =
                (struct assay_string){content.data + trailer.size, content.size - trailer.size};
        else
            false_starts++;
    }

    trailer = (struct trailer){crc_of(table, content.data, content.size), (uint32_t)content.size};
    for (at = end - sizeof trailer; at > gzip.data; at--) {
        if (memcmp(at, &trailer, sizeof trailer) == 0)
            return true;
        if (at[sizeof trailer - 1] != 0)
            break;
    }
    return false;
}
