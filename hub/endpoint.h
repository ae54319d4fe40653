/* Which hub to ask, and as whom. The secrets are kept apart from the address, and no message may
 * hold more of the address than `host`: its path can be a secret too. */
#ifndef ASSAY_HUB_ENDPOINT_H
#define ASSAY_HUB_ENDPOINT_H

#include "base/memory.h"

/* Start from {0}. A part that is absent has the size 0. */
struct assay_endpoint {
    char host[320];            /* and port */
    struct assay_buffer url;   /* without a login or a final slash */
    struct assay_buffer login; /* USER:PASSWORD, decoded */
    struct assay_buffer token;
    struct assay_buffer secrets; /* every spelling of those, each with a terminator */
};

/* Whether HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids requests. */
bool assay_hub_is_offline(void);

/* Fills the endpoint from the variables that huggingface_hub reads. Free it even if this fails. */
int assay_endpoint_read(struct assay_endpoint *endpoint, struct assay_error *err);

/* Fills the endpoint from an address and a token, which may be empty. */
int assay_endpoint_parse(struct assay_endpoint *endpoint, const char *address, const char *token,
                         struct assay_error *err);

/* Appends a server's `words`, less the secrets, and less the login and query of any address. */
void assay_append_redacted(struct assay_buffer *out, const struct assay_endpoint *endpoint,
                           const char *words);

void assay_endpoint_free(struct assay_endpoint *endpoint);

#endif
