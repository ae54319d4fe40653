/* A sweep is one setup run on some chunks, with its results. The controller and the check of a
 * llama.cpp build both keep their results in this form, in the user's process. */
#ifndef ASSAY_EVAL_CHECK_SWEEP_H
#define ASSAY_EVAL_CHECK_SWEEP_H

#include "base/json.h"
#include "datasets/chunks.h"
#include "eval/check/findings.h"

struct assay_sweep {
    char label[192];
    struct assay_setup setup;
    struct assay_chunks text;
    size_t baseline_chunks; /* how many are sampled: those go to the CPU, and give the floor */
    bool alone;             /* each chunk must also give the same bits without the others */
    size_t skipped_head, skipped_tail; /* chunks at either end that other shards take */

    /* Results. */
    struct assay_chunk_check *chunks;
    double floor, seconds;
    size_t cached;             /* sampled chunks whose baseline came from the cache */
    struct assay_buffer sites; /* struct assay_site */
};

enum {
    ASSAY_SHARD_FLOOR_CHUNKS = 8 /* the most that a shard takes to the CPU for its floor */
};

static inline size_t assay_sweep_end(const struct assay_sweep *sweep)
{
    return sweep->text.count - sweep->skipped_tail;
}

/* The sampled chunks are spread evenly over the text. This is the one of that `number`. */
static inline size_t assay_sampled_chunk(const struct assay_sweep *sweep, size_t number)
{
    return number * sweep->text.count / sweep->baseline_chunks;
}

bool assay_is_sampled(const struct assay_sweep *sweep, size_t chunk);

enum assay_check_verdict {
    ASSAY_PASS,
    ASSAY_FAIL,
    ASSAY_INCOMPLETE, /* a crash or a hang left chunks unjudged, and the rest were right */
};

extern const char *const assay_check_verdict_names[];

enum assay_check_verdict assay_overall_verdict(const struct assay_sweep *sweeps, size_t count);

/* The sweep's floor and its chunks, without their findings. */
json_t *assay_sweep_json(const struct assay_sweep *sweep);

/* `layer`, `op`, `tensor` and `kernel`, each null if the site is not known. */
json_t *assay_site_json(const struct assay_site *site);

/* assay_dropping_context; or 0, with a note, if a text of `tokens` is too short for it. */
size_t assay_dropping_sweep_context(const struct assay_hparams *hparams, size_t context,
                                    size_t tokens);

#endif
