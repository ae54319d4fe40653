/* The main job: quantize a model to several mixes, measure each against the original with each
 * cache type, check the GPU's kernels on each, and write the reports. */
#ifndef ASSAY_PIPELINE_RUN_H
#define ASSAY_PIPELINE_RUN_H

#include "eval/gates.h"
#include "eval/results.h"
#include "pipeline/batch.h"

struct assay_run_job {
    const struct assay_model *model;
    struct assay_order order; /* its `where` is the folder, and its back end does all the work */
    const struct assay_recipe *files;
    size_t file_count;
    const struct assay_kv *caches;
    size_t cache_count;
    struct assay_kv base_cache;
    struct assay_paths paths;         /* with exact activations */
    enum assay_activations imitation; /* for a second figure, unless it is exact too */
    struct assay_gates gates;

    const json_t *heading; /* what the result starts with */
    const struct assay_chunks *chunks;
    size_t baseline; /* chunks that each check takes to the CPU */

    const char *evidence; /* the folder for what a failed check saves */
    const char *no_check; /* why the check cannot be run, or NULL if it can */
};

/* Everything that can be refused is refused before the first byte is written. If a check fails or a
 * figure is not finite, the job is still finished and `*result` set, but the call fails. */
int assay_run_job(json_t **result, const struct assay_run_job *job, struct assay_error *err);

#endif
