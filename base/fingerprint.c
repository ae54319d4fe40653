#include "base/fingerprint.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

void assay_fingerprint_add(struct assay_fingerprint *print, const void *bytes, size_t size)
{
    const XXH128_hash_t own = XXH3_128bits(bytes, size);
    const uint64_t both[] = {print->words[0], print->words[1], own.high64, own.low64};
    const XXH128_hash_t all = XXH3_128bits(both, sizeof both);
    print->words[0] = all.high64;
    print->words[1] = all.low64;
    snprintf(print->text, sizeof print->text, "%016" PRIx64 "%016" PRIx64, print->words[0],
             print->words[1]);
}

void assay_fingerprint_add_text(struct assay_fingerprint *print, const char *text)
{
    assay_fingerprint_add(print, text, text ? strlen(text) + 1 : 0);
}
