/* A device against the CPU baseline, chunk by chunk. This end decides what to run and keeps the
 * results; a check worker at the other end of a link does the device's work. */
#ifndef ASSAY_EVAL_CHECK_CONTROLLER_CHECK_H
#define ASSAY_EVAL_CHECK_CONTROLLER_CHECK_H

#include "datasets/chunks.h"
#include "eval/check/findings.h"
#include "eval/supervisor/link.h"

/* One setup on some chunks. */
struct assay_sweep {
    char label[192];
    struct assay_setup setup;
    struct assay_chunks text;
    size_t baseline;      /* chunks, spread evenly, that go to the CPU and give the floor */
    bool alone;           /* each chunk must also give the same bits without the others */
    size_t before, after; /* chunks at either end that other shards take */

    /* Results. */
    struct assay_chunk_check *chunks;
    double floor, seconds;
    size_t cached;             /* of the baseline chunks */
    struct assay_buffer sites; /* struct assay_site */
};

enum {
    ASSAY_SHARD_FLOOR_CHUNKS = 8 /* the most that a shard takes to the CPU for its floor */
};

static inline size_t assay_sweep_end(const struct assay_sweep *sweep)
{
    return sweep->text.count - sweep->after;
}

enum assay_check_verdict {
    ASSAY_PASS,
    ASSAY_FAIL,
    ASSAY_INCOMPLETE, /* a crash or a hang left chunks unjudged, and the rest were right */
};

bool assay_is_sampled(const struct assay_sweep *sweep, size_t chunk);
enum assay_check_verdict assay_overall_verdict(const struct assay_sweep *sweeps, size_t count);

/* Set the first part, and leave the rest zeros. */
struct assay_check {
    const struct assay_model *model;
    struct assay_link *link;
    size_t repeat;        /* runs of each batch whose bits must agree */
    const char *evidence; /* the check worker's folder */

    struct assay_buffer sweeps; /* the first is the one that was asked for */
    size_t kernel_runs[ASSAY_MAX_KERNELS];
    enum assay_check_verdict verdict;
};

static inline struct assay_sweep *assay_sweeps(const struct assay_check *check)
{
    return (struct assay_sweep *)check->sweeps.data;
}

static inline size_t assay_sweep_count(const struct assay_check *check)
{
    return check->sweeps.size / sizeof(struct assay_sweep);
}

/* Runs the sweeps, judges their chunks, and seeks a workaround for what failed. If it fails, the
 * verdict is no pass, and what was finished has been judged. */
int assay_check_run(struct assay_check *check, struct assay_error *err);
void assay_check_free(struct assay_check *check);

#endif
