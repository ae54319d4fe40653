/* The digests of files that are downloaded or published. */
#ifndef ASSAY_BASE_DIGEST_H
#define ASSAY_BASE_DIGEST_H

#include <stdbool.h>

#include "base/error.h"

/* Whether `text` is a digest in lower-case hex: 64 digits of SHA-256, or 40 of a git object id. */
bool assay_is_digest(const char *text);

/* Fails, saying so, unless the file at `path` has that digest. */
int assay_verify_digest(const char *path, const char *digest, struct assay_error *err);

int assay_sha256(char hex[65], const char *path, struct assay_error *err);

#endif
