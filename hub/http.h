/* HTTP requests, through libcurl. Redirects are followed here, so that one place decides who sees
 * the token: only the scheme, host and port of the first URL. */
#ifndef ASSAY_HUB_HTTP_H
#define ASSAY_HUB_HTTP_H

#include <stdint.h>

#include "base/memory.h"

struct assay_request {
    const char *url;
    const char *token; /* or NULL */
    uint64_t offset;   /* asks for the bytes from here on */
    /* Takes the body of a 200 or 206 reply, which starts at `offset` in the file. NULL makes the
     * request a HEAD. */
    int (*receive)(void *context, uint64_t offset, const void *bytes, size_t size,
                   struct assay_error *err);
    void *context;
};

/* What the replies said, along the whole chain of redirects. */
struct assay_reply {
    long status;      /* 0 if no server answered */
    int64_t size;     /* of the file, or -1 */
    char digest[80];  /* its entity tag, unquoted */
    char commit[80];  /* the Hugging Face revision that holds it */
    bool interrupted; /* the connection broke, so another try may get further */
};

/* Succeeds if the last reply is 200 or 206 and complete. `reply` is filled either way. */
int assay_http(struct assay_reply *reply, const struct assay_request *request,
               struct assay_error *err);

/* Appends `text`, percent-encoding all but unreserved characters and those in `keep`. */
void assay_url_append(struct assay_buffer *url, const char *text, const char *keep);

#endif
