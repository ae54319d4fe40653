/* Files of one revision of a Hugging Face repository, gathered in a folder of the cache.
 * Honours HF_ENDPOINT, HF_TOKEN (or the token that `hf auth login` saved) and HF_HUB_OFFLINE. */
#ifndef ASSAY_HUB_HUB_H
#define ASSAY_HUB_HUB_H

#include "base/file.h"

struct assay_hub {
    char repo[256];     /* OWNER/NAME */
    char revision[256]; /* as asked for */
    char commit[80];    /* what that means now; empty if the server does not say */
    char token[512];
    char folder[PATH_MAX];
    bool offline; /* `folder` holds an earlier download, and nothing is fetched */
};

/* $HF_ENDPOINT without its final slashes, or the public hub. */
void assay_hub_endpoint(struct assay_buffer *url);

/* Resolves `spec`, OWNER/NAME[@REVISION], by asking for its config.json. If no server answers, a
 * finished earlier download serves, with a note. */
int assay_hub_open(struct assay_hub *hub, const char *spec, struct assay_error *err);

/* Makes `name` appear in the folder, from Hugging Face's own cache if it is there. A file that the
 * repository lacks is an error only if it is `required`. */
int assay_hub_fetch(const struct assay_hub *hub, const char *name, bool required,
                    struct assay_error *err);

/* Records that the folder is complete, for later use without a network. */
int assay_hub_finish(const struct assay_hub *hub, struct assay_error *err);

#endif
