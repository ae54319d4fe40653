/* The checksums of a gzip file (RFC 1952). libarchive skips them, and a damaged file often
 * decompresses without an error. */
#ifndef ASSAY_BASE_GZIP_SUMS_H
#define ASSAY_BASE_GZIP_SUMS_H

#include "base/text.h"

/* Whether the members of `gzip` vouch for all of `content`, with only zeros after the last. */
bool assay_gzip_sums_match(struct assay_string gzip, struct assay_string content);

#endif
