/* assay's end of the probe (probe/protocol.h): the shared page and the descriptors that one run of
 * a llama.cpp build inherits. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_PROBE_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_PROBE_H

#include "gguf/source.h"
#include "probe/protocol.h"

/* Start from {0}, and close it whatever happens. */
struct assay_probe {
    struct assay_probe_page *page;
    size_t bytes;
    int page_fd, data_fd, library_fd;
};

/* `spans` has as many as the plan says. `file` is the model as assay_gguf_open gives it; if it is
 * NULL, weights are read back from the device. */
int assay_probe_open(struct assay_probe *probe, struct assay_probe_plan plan,
                     const struct assay_token_span *spans, const struct assay_source *file,
                     struct assay_error *err);
void assay_probe_close(struct assay_probe *probe);

/* Whether the probe is loaded in the build, and has met no problem. */
static inline bool assay_probe_works(const struct assay_probe *probe)
{
    return probe->page && probe->page->started && !probe->page->problem[0];
}

/* Call it once the build has ended. A faulty one may have written over the page, so this ends its
 * strings and limits its counts. */
void assay_probe_sanitize(struct assay_probe *probe);

/* Read and write all that is on the data descriptor. */
int assay_probe_read_data(struct assay_buffer *out, const struct assay_probe *probe,
                          struct assay_error *err);
int assay_probe_write_data(const struct assay_probe *probe, const struct assay_buffer *data,
                           struct assay_error *err);

#endif
