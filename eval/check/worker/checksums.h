/* Checksums of every operation's result, chunk by chunk, with its largest value and its first value
 * that is not finite. The worker process queues them on the device, in stream: waiting for the
 * device would hide a race. */
#ifndef ASSAY_EVAL_CHECK_WORKER_CHECKSUMS_H
#define ASSAY_EVAL_CHECK_WORKER_CHECKSUMS_H

#include "eval/check/findings.h"
#include "kernels/area.h"

/* Start from {0}. */
struct assay_checksums {
    struct assay_backend *backend;
    size_t slots; /* one for each chunk of a batch; weights take one more */
    struct assay_site *sites;
    size_t site_count, site_capacity, last_site;
    struct assay_area table; /* struct assay_digest [site][slot] */
};

/* The table of one run, copied to the host. */
struct assay_trace {
    struct assay_buffer digests;
};

int assay_checksums_open(struct assay_checksums *checksums, struct assay_backend *backend,
                         size_t layers, size_t slots, struct assay_error *err);
void assay_checksums_close(struct assay_checksums *checksums);

void assay_checksums_begin(struct assay_checksums *checksums);

/* The site of `op`, which is the same in every run. */
const struct assay_site *assay_checksums_site(struct assay_checksums *checksums,
                                              const struct assay_op *op);

/* Queues the digest of what `op` wrote. */
void assay_checksums_note(struct assay_checksums *checksums, const struct assay_op *op);

/* Also raises the sites' peaks. */
int assay_checksums_end(struct assay_trace *trace, struct assay_checksums *checksums,
                        struct assay_error *err);

/* All of a chunk's checksums in one, with those of the weights. */
uint64_t assay_signature(const struct assay_checksums *checksums, const struct assay_trace *trace,
                         size_t chunk);

uint64_t assay_weights_signature(const struct assay_checksums *checksums,
                                 const struct assay_trace *trace);

/* The first site at which two runs differ for a chunk, or in the weights if `with_weights`; else
 * NULL. */
const struct assay_site *assay_first_difference(const struct assay_checksums *checksums,
                                                const struct assay_trace *a,
                                                const struct assay_trace *b, size_t chunk,
                                                bool with_weights);

/* The first site with a value that is not finite; else NULL. `position` is its token's, or -1 in a
 * weight. */
const struct assay_site *assay_first_broken(long *position, const struct assay_checksums *checksums,
                                            const struct assay_trace *trace, size_t chunk);

/* Either may be NULL. A tie goes to `a`. */
static inline const struct assay_site *assay_earlier(const struct assay_site *a,
                                                     const struct assay_site *b)
{
    return !a || (b && b->rank < a->rank) ? b : a;
}

#endif
