/* What a check learns about a chunk. The worker process fills these structures and the user's
 * process reads them, so they hold no pointers. */
#ifndef ASSAY_EVAL_CHECK_FINDINGS_H
#define ASSAY_EVAL_CHECK_FINDINGS_H

#include "engine/pass.h"

/* One way of running the model. */
struct assay_setup {
    enum assay_type_id keys, values;
    bool unrotated;
    size_t tail, context;
    struct assay_exec_options exec;
};

static inline struct assay_setup assay_setup_of(struct assay_kv kv, size_t context,
                                                struct assay_exec_options exec)
{
    return (struct assay_setup){kv.keys->id, kv.values->id, kv.unrotated, kv.tail, context, exec};
}

static inline struct assay_kv assay_setup_kv(const struct assay_setup *setup)
{
    return (struct assay_kv){&assay_types[setup->keys], &assay_types[setup->values],
                             setup->unrotated, setup->tail};
}

/* Whether two setups ask for the same numbers, whatever kernels and batches compute them. */
static inline bool assay_same_computation(const struct assay_setup *a, const struct assay_setup *b)
{
    return assay_same_kv(assay_setup_kv(a), assay_setup_kv(b)) && a->context == b->context &&
           a->exec.activations == b->exec.activations;
}

static inline bool assay_same_setup(const struct assay_setup *a, const struct assay_setup *b)
{
    return assay_same_computation(a, b) && a->exec.ubatch == b->exec.ubatch &&
           a->exec.sequences == b->exec.sequences && a->exec.off == b->exec.off;
}

/* An operation of the forward pass, and the kernel that ran it. */
struct assay_site {
    bool known;
    bool guarded; /* its rows are scaled to keep them within fp16's range */
    enum assay_op_kind kind;
    enum assay_type_id type; /* of its result */
    long layer;
    char name[64], kernel[32];
    size_t rank; /* the operation's place in the forward pass */
    float peak;  /* the largest finite magnitude in its result */
};

/* Why a chunk failed. */
enum assay_cause {
    ASSAY_NO_CAUSE,
    ASSAY_OUT_OF_BOUND,  /* replay: the operation is wrong */
    ASSAY_BITS_DIFFER,   /* between two runs */
    ASSAY_NOT_FINITE,    /* though the reference does the same from those inputs */
    ASSAY_BATCH_MATTERS, /* the chunk's bits differ alone and among others */
    ASSAY_MISSCORED,     /* the device scores its own logits wrongly */
    ASSAY_UNEXPLAINED,   /* the KLD is too high, but no operation is to blame */
    ASSAY_WRONG_GRAPH,   /* in llama.cpp: each operation is right, but a layer is not */
    ASSAY_CRASH,
    ASSAY_HANG,
};

extern const char *const assay_cause_names[];

struct assay_finding {
    enum assay_cause cause;
    struct assay_site site;
    struct assay_setup setup;        /* in which it shows */
    size_t first_chunk, chunk_count; /* the batch in which it shows */
    bool whole_batch;                /* which of the batch's chunks is to blame is not known */
    long position;                   /* of the token, or -1 */
    double error, excess;            /* as struct assay_audit has them, for ASSAY_OUT_OF_BOUND */
    size_t runs, bad_runs;           /* 0 if it was not tried again */
    bool repeatable;                 /* every run went wrong, and in the same way */
    char evidence[96]; /* the name of a saved operation or a core dump; may be empty */
    char detail[160];  /* what a crash said */

    bool workaround_sought;
    unsigned workaround; /* the fewest switches to turn off for it to pass; or 0 */
};

/* Ways for a check to spend less on chunks that are no suspects. */
struct assay_check_savings {
    /* A batch meets the plain path with fp16 matmuls first. Only if that gives a suspect do the
     * slow fp32 matmuls run. */
    bool tries_fp16_first;
    /* A replay leaves out each layer that is like an earlier one, in its tensors' types too. */
    bool skips_repeated_layers;
};

/* What a chunk's logits were compared with. */
enum assay_judge {
    ASSAY_UNJUDGED,
    ASSAY_BY_PLAIN_PATH, /* the same device, with every switch off */
    ASSAY_BY_CPU,
    ASSAY_BY_GPU,    /* assay's GPU, for a llama.cpp build */
    ASSAY_BY_REPLAY, /* nothing: a llama.cpp build was only replayed, and has no KLD */
};

enum assay_verdict {
    ASSAY_NOT_RUN,
    ASSAY_OK,
    ASSAY_DRIFT,
    ASSAY_COLLAPSE,
};

struct assay_chunk_check {
    enum assay_judge judge;
    bool judged_in_fp16; /* the plain path kept its tensor cores */
    double device_ppl;   /* from the device's own scoring; NaN if a logit was not finite */
    double kld;          /* mean, of the device from its judge */
    double trimmed_kld;  /* the same without the worst 1% of tokens */
    long worst_position;

    /* Known only if the judge is the CPU. */
    double baseline_ppl;
    double floor;       /* mean KLD of the CPU with the device's roundings */
    double scoring_gap; /* the most that the device's -log p is off, given its own logits */

    struct assay_site broken; /* the first operation with a value that is not finite */
    long broken_position;

    bool suspect, replayed;
    bool rerouted; /* its trimmed KLD is from a CPU that picked the device's experts */
    double excess; /* the most that a replayed operation's error is, over its bound */
    struct assay_finding finding;
    enum assay_verdict verdict;
};

/* "crashed", "hung", "collapsed" or "drifted", for a chunk that has failed. */
const char *assay_failure_verb(const struct assay_chunk_check *chunk);

#endif
