/* What the parts of the main job share. */
#ifndef ASSAY_RUN_STATE_H
#define ASSAY_RUN_STATE_H

#include "quantize/settings.h"
#include "run/folder.h"
#include "run/run.h"

#define ASSAY_IMATRIX_NAME "imatrix.gguf"
#define ASSAY_OWN_TEXT_RECORD "own-text"
#define ASSAY_MEASURED_ENDING ".measured"

/* One of the files. */
struct assay_run_file {
    const struct assay_output
        *output; /* NULL for a file of an earlier run, which is only measured */
    char name[NAME_MAX], partial_name[NAME_MAX + 16], measured_name[NAME_MAX + 16]; /* in .assay/ */
    bool wanted;                /* by this process */
    json_t *settings;           /* all that its bytes depend on */
    json_t *last_record;        /* the record of whatever was last made under its name; or NULL */
    json_t *made, *measured;    /* the records, if that work is finished */
    json_t *checks;             /* the result for each cache, from its check until it is measured */
    bool reused;                /* it was made before */
    struct assay_error failure; /* its status is 0 if there is none */
};

struct assay_run_state {
    const struct assay_run_job *job;
    struct assay_folder folder;
    struct assay_quantize_job quantize_job;
    struct assay_run_file *files; /* the job's files, then those of earlier runs */
    size_t file_count;
    /* The identity of the model's weights, and fingerprints of the model with all its keys, of the
     * calibration, of the base's figures and of each file's. */
    struct assay_fingerprint weights, model, calibration, base, measuring;
    double overlap;  /* the share of the test text that is in the calibration text too */
    json_t *imatrix; /* the record of the published one, if it is of this calibration */
};

static inline bool assay_is_unmade(const struct assay_run_file *file)
{
    return file->wanted && !file->made && !file->failure.status;
}

static inline bool assay_is_unmeasured(const struct assay_run_file *file)
{
    return file->wanted && !file->measured && !file->failure.status;
}

/* To be measured by this process. The files of earlier runs have no task of their own, so the one
 * that prepares takes them. */
static inline bool assay_is_measured_here(const struct assay_run_state *run,
                                          const struct assay_run_file *file)
{
    return assay_is_unmeasured(file) && (run->job->stage != ASSAY_PREPARE || !file->output);
}

static inline bool assay_run_has_imatrix(const struct assay_run_state *run)
{
    return run->quantize_job.calibrates || run->job->params.imatrix;
}

/* settings.c: sets the run's fingerprints, and each item's settings. */
int assay_run_take_fingerprints(struct assay_run_state *run, struct assay_error *err);

/* Whether a record is of a file with the item's settings. */
bool assay_record_has_settings(const json_t *record, const struct assay_run_file *file,
                               const struct assay_run_state *run);

/* earlier.c: refuses a folder that has another model's files, and adds an item for each other file
 * of this model. */
int assay_run_add_earlier(struct assay_run_state *run, struct assay_error *err);

/* resume.c: finds what is finished, and refuses a job whose rest cannot be written. */
int assay_run_resume(struct assay_run_state *run, struct assay_error *err);
void assay_run_file_set_name(struct assay_run_file *file, struct assay_string name);

/* Appends the names that making the item replaces or frees, each with a terminator. */
int assay_run_file_names(struct assay_buffer *names, const struct assay_run_file *file,
                         struct assay_error *err);

/* estimate.c: says how long the work that is left will take. */
void assay_run_note_estimate(const struct assay_run_state *run);

/* quantizing.c. A failure of one file goes to its item, as it does in the next two. */
int assay_run_quantize(struct assay_run_state *run, struct assay_error *err);
bool assay_run_needs_calibration(
    const struct assay_run_state *run); /* for a file that is still to be made */

/* checking.c: sets the item's `checks`. `model` is its file, which is at `path`. Fails if a kernel
 * crashed or hung. */
int assay_run_check_file(struct assay_run_file *file, const struct assay_run_job *job,
                         const struct assay_model *model, const char *path,
                         struct assay_error *err);

/* Checks the original on one chunk of at most `context` tokens. Fails unless it passes; `*result`
 * is set if it was run. */
int assay_run_check_original(json_t **result, const struct assay_run_job *job, size_t context,
                             struct assay_error *err);

/* measuring.c */
int assay_run_save_base(struct assay_run_state *run, struct assay_error *err);
int assay_run_measure(struct assay_run_state *run, struct assay_error *err);

/* reporting.c */
int assay_run_file_status(const struct assay_run_state *run, size_t index, struct assay_error *err);
int assay_run_report(json_t **result, struct assay_run_state *run, struct assay_error *err);

#endif
