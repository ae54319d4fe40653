/* Downloads that resume, and that get their name only once they are verified. */
#ifndef ASSAY_HUB_DOWNLOAD_H
#define ASSAY_HUB_DOWNLOAD_H

#include "hub/http.h"

#define ASSAY_DOWNLOAD_ENDING ".partial"

struct assay_download {
    const struct assay_client *client;
    const char *address; /* as in a request */
    const char *name;    /* for messages */
    int64_t size;        /* or -1 if unknown */
    const char *digest;  /* see digest.h; NULL if unknown */
};

/* Fetches into `path`.partial, continuing from what an earlier try left there, and renames it to
 * `path`. Processes that want the same file take turns. */
int assay_download(const char *path, const struct assay_download *download,
                   struct assay_error *err);

#endif
