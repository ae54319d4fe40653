/* Model files to be made from one source: first planned, with every check that needs no weights,
 * and then calibrated for and written. */
#ifndef ASSAY_QUANTIZE_JOB_H
#define ASSAY_QUANTIZE_JOB_H

#include "base/json.h"
#include "datasets/chunks.h"
#include "engine/activations.h"
#include "engine/model.h"
#include "gguf/parts.h"
#include "quantize/gptq/partial_model.h"
#include "quantize/offload.h"
#include "quantize/plan.h"

#define ASSAY_OWN_TEXT "self"

/* What is asked of all the files. Everything is borrowed. */
struct assay_quantize_request {
    struct assay_quantize_params params; /* but for the recipe, which is each file's own */
    const json_t *edits;                 /* see gguf/edits.h; or NULL */
    struct assay_split split;
    const char *where; /* a file; or a folder, for conventional names. NULL only plans. */
    bool replace;
    bool with_recipes; /* beside every file, and not only those of a size */

    const char *calibration_text; /* may be ASSAY_OWN_TEXT, which is the default if one is needed */
    struct assay_text_spec reading; /* how it is read; the name is not used */
    bool calibrates_unasked;        /* a type that is useless without an imatrix counts as a need */
    /* So does any type below 8 bits, unless a text, an imatrix or an effort was given. */
    bool calibrates_by_default;
    size_t calibration_chunks, context; /* 0 chunks for the usual number */
    uint64_t seed;
    enum assay_activation_rounding activations; /* that the files will be run with */
    const struct assay_chunks *test;            /* that they will be measured on; or NULL */
    struct assay_backend *backend; /* calibrates; a GPU also encodes, if fast. Or NULL. */
};

struct assay_output {
    struct assay_quantize_params params;
    struct assay_plan plan;
    struct assay_source *content;
    struct assay_parts parts;

    const struct assay_recipe *asked;
    struct assay_buffer recipe_path; /* or empty */
    /* If it was asked for by size: */
    struct assay_recipe chosen;
    double expected_kld;

    /* Whether the model is run on the job's text for it. No other file has a say in that. */
    bool calibrated;
    /* At the best effort, the model with its channels rescaled. Files for which the same matrices
     * are `frozen` share that of the first, which alone has the source. */
    struct assay_model *awq_scaled;
    struct assay_source *awq_scaled_source;
    struct assay_fingerprint frozen;

    bool skipped; /* set after planning, it gets no calibration of its own */
    struct assay_partial_place
        partial_place;            /* may be given a name; else it is beside the output */
    struct assay_source *partial; /* or NULL */
};

/* Start from {0}, do not move it once planned, and free it whatever happens. */
struct assay_quantize_job {
    const struct assay_source *source;
    struct assay_quantize_request request;
    struct assay_output *outputs;
    size_t count;

    struct assay_pool_thread *main_thread; /* of the order's back end, if it has one */
    struct assay_model *model;             /* this and the rest serve calibration */
    bool has_default_text;                 /* none was given */
    enum assay_effort effort;              /* of the files that are calibrated */
    bool has_default_effort; /* which is normal, or fast if the device has no room for that */
    struct assay_chunks chunks;
    double overlap; /* the share of the order's test text that is in those */
    struct assay_imatrix imatrix;
};

/* Plans a file for each recipe, which it borrows. If `request->where` ends in a slash, that folder
 * is made, but only once the plans are known to be sound. */
int assay_quantize_plan(struct assay_quantize_job *job, const struct assay_source *source,
                        const struct assay_quantize_request *request,
                        const struct assay_recipe *recipes, size_t count, struct assay_error *err);

/* Plans the output anew, from its params and its partial model. */
int assay_quantize_replan(struct assay_output *output, const struct assay_quantize_job *job,
                          struct assay_error *err);

/* Notes on stderr how a file will differ from its name, the keys that it loses, and the gaps in the
 * imatrix. */
void assay_warn_of_plan(const struct assay_plan *plan);

/* Calibrates as far as the plans need, warns, and writes the files if there is a `where`. */
int assay_quantize_write(struct assay_quantize_job *job, struct assay_error *err);

/* Sets a result's `type` and `effort`; and for a size, `recipe` and `expected_kld`. */
void assay_describe_output(json_t *result, const struct assay_output *output);

void assay_quantize_job_free(struct assay_quantize_job *job);

#endif
