/* The headers of one HTTP reply, of those that the hub's client needs. */
#ifndef ASSAY_HUB_HEADERS_H
#define ASSAY_HUB_HEADERS_H

#include <stdint.h>

#include "base/text.h"

/* A number that is absent is -1. A text that is absent or too long is empty. */
struct assay_headers {
    int64_t length, linked_size;
    int64_t rate_limit_wait;        /* seconds until every quota that is used up has been renewed */
    char etag[80], linked_etag[80]; /* unquoted */
    char commit[80];
    char error_code[80], error_message[1024];
    bool has_next_page;
    char next_query[2048]; /* of that page's address */
};

void assay_headers_clear(struct assay_headers *headers);

/* Takes one line. A status line starts another reply, and so clears them. */
void assay_headers_add(struct assay_headers *headers, struct assay_string line);

#endif
