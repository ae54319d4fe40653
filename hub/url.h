/* Parts of http and https addresses. */
#ifndef ASSAY_HUB_URL_H
#define ASSAY_HUB_URL_H

#include "base/text.h"

bool assay_is_http_url(const char *url);

/* Whether both are addresses, of one scheme, host and port. */
bool assay_same_origin(const char *a, const char *b);

/* Appends `text`, percent-encoding all but unreserved characters and those in `keep`. */
void assay_url_append(struct assay_buffer *url, const char *text, const char *keep);

/* Appends `text` with its percent-encoding undone. */
void assay_url_decode(struct assay_buffer *out, struct assay_string text);

#endif
