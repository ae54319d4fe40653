/* The quantizer's main routine. A job makes one or more files of one source model, in six stages:
 *
 *   plan       gives each tensor a type, and makes every check that needs no weights
 *   calibrate  reads or samples the text, and collects an imatrix for the fast effort
 *   scale      applies AWQ-style scaling, at the best effort
 *   allocate   chooses the types of the files that are asked for by size
 *   quantize   encodes the matrices with GPTQ or GPTAQ, above the fast effort
 *   write      encodes all other tensors on their way to the disk
 *
 * assay_quantize_plan is the first stage, and assay_quantize_run is the rest. With --engine, a
 * llama.cpp build runs the model for them (llama_engine/). With --hadamard, every stage sees the
 * model rotated (rotation.h). */
#ifndef ASSAY_QUANTIZE_JOB_H
#define ASSAY_QUANTIZE_JOB_H

#include "quantize/calibration.h"
#include "quantize/output.h"

/* Start from {0}, do not move it once it is planned, and free it whatever happens. Callers only
 * read it. */
struct assay_quantize_job {
    const struct assay_source *source;     /* as the stages see it: `rotated`, if there is that */
    struct assay_source *rotated;          /* the view for --hadamard; or NULL */
    struct assay_quantize_request request; /* as it was given */
    struct assay_output *outputs;
    size_t count;
    struct assay_pool_thread *main_thread; /* of the request's back end, if it has one */
    char scratch_folder[PATH_MAX];

    struct assay_buffer kept; /* see llama_engine/kept.h */

    bool calibrates; /* for any of the outputs */
    /* Those of the calibrated outputs, or of all if none is, less the recipe. */
    struct assay_quantize_params shared_params;
    struct assay_calibration calibration;
};

/* For a caller that keeps a job's work from one process to the next, and puts the files in place
 * itself. Each function gets `context`, and any may be NULL. */
struct assay_quantize_store {
    void *context;
    bool prepares_only; /* stop after the work that the outputs share, the sensitivities included */

    /* Whether output number `index` is to be made. If so, it may name the place of its partial
     * model. */
    bool (*wants_output)(void *context, size_t index, struct assay_partial_place *place);

    /* The model's own text: `chunks` and `has_chat`. `load_text` returns false if none is kept. */
    bool (*load_text)(void *context, struct assay_calibration *calibration);
    int (*save_text)(void *context, const struct assay_calibration *calibration,
                     struct assay_error *err);

    /* The file of an imatrix that is kept, or NULL. With `save_imatrix`, which is only for a job
     * that calibrates, an imatrix is collected whether or not an output needs it. */
    const char *imatrix_path;
    int (*save_imatrix)(void *context, const struct assay_imatrix *imatrix,
                        struct assay_error *err);

    /* Takes the place of writing the output to the request's path. It returns false after a
     * failure, which is the caller's to keep and does not stop the job; the partial model then
     * stays, unless some of it was read. The content can be read only once. */
    bool (*write_output)(void *context, size_t index);
};

/* Plans a file for each recipe. Borrows `source` and `recipes`. If the request's path ends in a
 * slash, that folder is made, but only once the plans are known to be sound. */
int assay_quantize_plan(struct assay_quantize_job *job, const struct assay_source *source,
                        const struct assay_quantize_request *request,
                        const struct assay_recipe *recipes, size_t count, struct assay_error *err);

/* Call it once. `store` may be NULL. A dry run does only what choosing the types needs. */
int assay_quantize_run(struct assay_quantize_job *job, const struct assay_quantize_store *store,
                       struct assay_error *err);

void assay_quantize_job_free(struct assay_quantize_job *job);

#endif
