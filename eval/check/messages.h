/* What the controller, in the user's process, and the check worker send each other through a link
 * (eval/supervisor/link.h): one request and one reply for each batch of chunks. */
#ifndef ASSAY_EVAL_CHECK_MESSAGES_H
#define ASSAY_EVAL_CHECK_MESSAGES_H

#include "datasets/chunks.h"
#include "eval/check/findings.h"
#include "eval/identity.h"

enum {
    ASSAY_MAX_BATCH = 64 /* chunks; a set of them fits in a uint64_t */
};

/* The chunks that go through the device together: as many as `ppl` gives to one operation, up to
 * ASSAY_MAX_BATCH. */
static inline size_t assay_batch_chunks(const struct assay_setup *setup, size_t tile_rows)
{
    size_t chunks = setup->exec.ubatch ? setup->exec.sequences : tile_rows / setup->context;
    return assay_min(assay_max(chunks, 1), ASSAY_MAX_BATCH);
}

/* The batch's tokens follow the request. */
struct assay_check_request {
    struct assay_setup setup;
    struct assay_chunks batch; /* its pointer means nothing to the receiver */
    struct assay_model_hash model_hash;
    double floor;
    uint64_t to_cpu, to_replay; /* a bit for each chunk of the batch */
    size_t runs;                /* whose bits must agree */
    size_t runs_on_failure;     /* to learn how often it fails */
    bool alone;                 /* each chunk must also give the same bits without the others */
    struct assay_check_savings savings;

    /* A retry tests a workaround: it asks only whether the chunk in `to_cpu`, if any,
     * now passes. */
    bool is_retry;
    long retry_layer;    /* the one to replay */
    double retry_factor; /* the multiple of the floor that its KLD may reach */
};

/* The setup's sites (struct assay_site) follow the reply. */
struct assay_check_reply {
    struct assay_chunk_check chunks[ASSAY_MAX_BATCH];
    size_t kernel_runs[ASSAY_MAX_KERNELS]; /* since the last reply */
    bool retry_passed;
};

#endif
