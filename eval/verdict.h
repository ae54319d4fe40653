/* The rules by which `check` turns figures into verdicts. */
#ifndef ASSAY_EVAL_VERDICT_H
#define ASSAY_EVAL_VERDICT_H

#include "base/error.h"
#include "kernels/ops.h"

/* In multiples of the floor. Honest chunks lie within about 3. */
#define ASSAY_COLLAPSE_FACTOR 20.0
#define ASSAY_DRIFT_FACTOR 4.0

enum assay_verdict {
    ASSAY_NOT_RUN,
    ASSAY_OK,
    ASSAY_DRIFT,
    ASSAY_COLLAPSE,
};

extern const char *const assay_verdict_names[];

struct assay_chunk_check {
    /* From the device's own scoring. NaN if a logit was not finite. */
    double device_ppl;

    /* These are known only for a chunk that was `compared` on the CPU. */
    double baseline_ppl;
    double kld;         /* mean, of the device from the baseline */
    double trimmed_kld; /* the same without the worst 1% of tokens */
    double floor;       /* mean KLD of the CPU with the device's roundings */
    double scoring_gap; /* the most that the device's -log p is off, given its own logits */

    bool compared;

    enum assay_verdict verdict;
    const char *reason; /* for a drift or a collapse */
    const char *op;     /* the operation to blame, if that is known */
};

struct assay_check {
    struct assay_chunk_check *chunks;
    size_t count;
    /* Set by assay_judge. */
    size_t compared;
    double floor, kld; /* pooled over the compared chunks */
    bool passed;
};

/* Mean KLD without the worst 1% of tokens (at least one): a lone token proves nothing. */
int assay_trimmed_kld(double *mean, const struct assay_score *scores, size_t count,
                      struct assay_error *err);

/* Gives every chunk, and the whole, a verdict. */
void assay_judge(struct assay_check *check);

#endif
