/* The device's end of a check. It examines one batch at a time, and keeps nothing that could not be
 * lost. */
#ifndef ASSAY_EVAL_CHECK_WORKER_CHECK_WORKER_H
#define ASSAY_EVAL_CHECK_WORKER_CHECK_WORKER_H

#include "eval/check/baseline.h"
#include "eval/check/worker/harness.h"

/* A request. The batch's tokens follow it. */
struct assay_check_request {
    struct assay_setup setup;
    struct assay_chunks batch; /* its pointer means nothing */
    struct assay_model_hash model_hash;
    double floor;
    uint64_t to_cpu, to_replay; /* a bit for each chunk of the batch */
    size_t runs;                /* whose bits must agree */
    size_t runs_on_failure;     /* to learn how often it fails */
    bool alone;                 /* each chunk must also give the same bits without the others */

    /* A trial asks only whether the chunk in `to_cpu`, if any, passes with this setup. */
    bool is_retry;
    long retry_layer;    /* the one to replay */
    double retry_factor; /* of the floor, that its KLD may reach */
};

/* A reply. The sites of the setup follow it. */
struct assay_check_reply {
    struct assay_chunk_check chunks[ASSAY_MAX_BATCH];
    size_t kernel_runs[ASSAY_MAX_KERNELS]; /* since the last reply */
    bool retry_passed;
};

/* Set the first part, and leave the rest zeros. */
struct assay_check_worker {
    const struct assay_model *model;
    struct assay_backend *device;
    const char *evidence;           /* the folder for saved operations */
    volatile bool *watchdog_paused; /* is true while the device is not being waited for */

    struct assay_backend *cpu;
    struct assay_baseline baseline;
    struct assay_harness harness;
    struct assay_logits_provider plain;
    struct assay_setup plain_setup;
};

/* Sets the device's pace for a check, which takes its batches from that. */
int assay_fit_check(struct assay_backend *device, const struct assay_model *model,
                    const struct assay_setup *setup, struct assay_error *err);

int assay_check_worker_serve(struct assay_buffer *reply, struct assay_check_worker *worker,
                             const struct assay_buffer *request, struct assay_error *err);
void assay_check_worker_free(struct assay_check_worker *worker);

#endif
