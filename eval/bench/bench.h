/* The speed of a model on a back end, beside what the hardware allows. All tokens are random. */
#ifndef ASSAY_EVAL_BENCH_BENCH_H
#define ASSAY_EVAL_BENCH_BENCH_H

#include "base/json.h"
#include "engine/pass.h"

/* A count of 0 leaves that part out. */
struct assay_bench {
    const struct assay_model *model;
    struct assay_backend *backend;
    struct assay_kv kv;
    struct assay_exec_options exec;
    size_t chunks, context;        /* of the evaluation */
    size_t prefill, decode, depth; /* tokens; both parts start with `depth` in the cache */
    size_t repeat;                 /* each time is the median of this many */
};

/* Sets `evaluation`, `prefill` and `decode` in `result`. */
int assay_bench_run(json_t *result, const struct assay_bench *bench, struct assay_error *err);

#endif
