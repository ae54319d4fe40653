/* What the stages of the main job share. */
#ifndef ASSAY_RUN_STATE_H
#define ASSAY_RUN_STATE_H

#include "datasets/examples.h"
#include "quantize/job.h"
#include "run/early_baseline.h"
#include "run/file.h"
#include "run/folder.h"
#include "run/job.h"

#define ASSAY_IMATRIX_NAME "imatrix.gguf"
#define ASSAY_OWN_TEXT_RECORD "own-text"
#define ASSAY_BASE_ENDING ".base" /* of a saved run of the original, in .assay/ */

struct assay_run_state {
    const struct assay_run_job *job;
    struct assay_folder folder;
    struct assay_quantize_job quantize_job;
    struct assay_run_file *files; /* the job's, in its order; then those of earlier runs */
    size_t file_count;

    /* Fingerprints of what each piece of work depends on. */
    struct assay_fingerprint weights;     /* the model's weights alone */
    struct assay_fingerprint calibration; /* the model's own text, and the imatrix */
    struct assay_fingerprint base;        /* the original's logits on the test text */
    struct assay_fingerprint measuring;   /* a file's figures, besides its own bytes */

    /* See texts.h. */
    struct {
        struct assay_examples prompts; /* none if there is no chat column */
        struct assay_chunks answers;   /* none until they are needed */
        const char *left_out;          /* why a model with a chat template has none; or NULL */
    } chat;

    /* By the name of a test text, without its folder: the share of it that is in the calibration
     * text too, if that is notable. */
    json_t *overlaps;
    json_t *imatrix; /* the record of the published imatrix, if it is of this calibration */
    /* The projector's record (projector.h); or its `error`, if it could not be written; or NULL. */
    json_t *projector;
    struct assay_early_baseline early_baseline;
};

/* The files of earlier runs have no task of their own, so the task that prepares measures them. */
static inline bool assay_is_measured_here(const struct assay_run_state *run,
                                          const struct assay_run_file *file)
{
    return assay_is_unmeasured(file) &&
           (run->job->stage != ASSAY_PREPARE || assay_is_earlier(file));
}

/* Whether each file is measured a second time, with llama.cpp's rounding of activations. */
static inline bool assay_imitates_llama(const struct assay_run_job *job)
{
    return !job->params.engine && job->params.activations != ASSAY_EXACT_ACTIVATIONS;
}

/* The first chunks, of about 65,000 tokens, on which that is done. */
static inline size_t assay_imitated_chunks(const struct assay_run_job *job)
{
    return assay_min(job->chunks->count, assay_ceil_div(1 << 16, job->chunks->context));
}

/* Whether one is published. That of --hadamard is not: it would misweigh the original's columns. */
static inline bool assay_run_has_imatrix(const struct assay_run_state *run)
{
    return (run->quantize_job.calibrates || run->job->params.imatrix) && !run->job->params.hadamard;
}

/* Whether a file that is still to be made is calibrated. */
static inline bool assay_run_needs_calibration(const struct assay_run_state *run)
{
    for (size_t i = 0; i < run->file_count; i++)
        if (assay_awaits_calibration(&run->files[i]))
            return true;
    return false;
}

#endif
