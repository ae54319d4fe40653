/* A short name for some content, by which finished work is known again. It resists accidents, not
 * forgery. */
#ifndef ASSAY_BASE_FINGERPRINT_H
#define ASSAY_BASE_FINGERPRINT_H

#include <stddef.h>
#include <stdint.h>

/* Start from {0}, or from a copy of another. */
struct assay_fingerprint {
    uint64_t words[2];
    char text[33]; /* the same in hex */
};

void assay_fingerprint_add(struct assay_fingerprint *print, const void *bytes, size_t size);

/* Takes NULL too. */
void assay_fingerprint_add_text(struct assay_fingerprint *print, const char *text);

#endif
