/* Checksums of every operation's result, chunk by chunk, with its largest value and its first that
 * is not finite. They are made on the device and in stream: waiting for it would hide a race. */
#ifndef ASSAY_EVAL_CHECK_WORKER_CHECKSUMS_H
#define ASSAY_EVAL_CHECK_WORKER_CHECKSUMS_H

#include "eval/check/findings.h"
#include "kernels/area.h"

/* Start from {0}. */
struct assay_ledger {
    struct assay_backend *backend;
    size_t slots; /* one for each chunk of a batch; weights take one more */
    struct assay_site *sites;
    size_t site_count, site_capacity, last_site;
    struct assay_area table; /* struct assay_digest [site][slot] */
};

/* A run's table on the host. */
struct assay_record {
    struct assay_buffer digests;
};

int assay_ledger_open(struct assay_ledger *ledger, struct assay_backend *backend, size_t layers,
                      size_t slots, struct assay_error *err);
void assay_ledger_close(struct assay_ledger *ledger);

void assay_ledger_begin(struct assay_ledger *ledger);

/* Where `op` is kept, which is the same in every run. */
const struct assay_site *assay_ledger_site(struct assay_ledger *ledger, const struct assay_op *op);

/* Queues the digest of what `op` wrote. */
void assay_ledger_note(struct assay_ledger *ledger, const struct assay_op *op);

/* Also raises the sites' peaks. */
int assay_ledger_end(struct assay_record *record, struct assay_ledger *ledger,
                     struct assay_error *err);

/* All of a chunk's checksums in one, with those of the weights. */
uint64_t assay_signature(const struct assay_ledger *ledger, const struct assay_record *record,
                         size_t chunk);

uint64_t assay_weights_signature(const struct assay_ledger *ledger,
                                 const struct assay_record *record);

/* The first site at which two runs differ for a chunk, or in the weights if `with_weights`; else
 * NULL. */
const struct assay_site *assay_first_difference(const struct assay_ledger *ledger,
                                                const struct assay_record *a,
                                                const struct assay_record *b, size_t chunk,
                                                bool with_weights);

/* The first site with a value that is not finite; else NULL. `position` is its token's, or -1 in a
 * weight. */
const struct assay_site *assay_first_broken(long *position, const struct assay_ledger *ledger,
                                            const struct assay_record *record, size_t chunk);

/* Either may be NULL. A tie goes to `a`. */
static inline const struct assay_site *assay_earlier(const struct assay_site *a,
                                                     const struct assay_site *b)
{
    return !a || (b && b->rank < a->rank) ? b : a;
}

#endif
