/* One model file of a run's folder, and how far the work on it has come. */
#ifndef ASSAY_RUN_FILE_H
#define ASSAY_RUN_FILE_H

#include "quantize/output.h"

/* The endings of a file's other names in .assay/. */
#define ASSAY_PARTIAL_MODEL_ENDING ".draft"
#define ASSAY_MEASURED_ENDING ".measured"

struct assay_run_file {
    /* NULL for a file of an earlier run, which this run does not ask for and only measures. */
    const struct assay_output *output;
    char name[NAME_MAX]; /* less its .gguf; also the name of its record */
    char partial_name[NAME_MAX + 16], measured_name[NAME_MAX + 16];
    bool wanted;           /* by this process */
    json_t *settings;      /* see quantize/settings.h */
    json_t *last_record;   /* of whatever was last made under its name; or NULL */
    json_t *former_record; /* of this file under an older name, which it replaces; or NULL */
    json_t *staged;        /* its record, while it waits in the staging folder */
    struct assay_buffer staged_names; /* of its parts there, each with a terminator */
    json_t *made, *measured;          /* the records, once that work is finished */
    json_t *checks;                   /* the result of the check with each cache */
    bool reused;                      /* it was made before this process started */
    struct assay_error failure;       /* its status is 0 if there is none */
};

static inline bool assay_is_earlier(const struct assay_run_file *file)
{
    return file->output == NULL;
}

static inline bool assay_is_unmade(const struct assay_run_file *file)
{
    return file->wanted && !file->made && !file->failure.status;
}

static inline bool assay_is_unmeasured(const struct assay_run_file *file)
{
    return file->wanted && !file->measured && !file->failure.status;
}

static inline bool assay_awaits_calibration(const struct assay_run_file *file)
{
    return assay_is_unmade(file) && file->output->is_calibrated;
}

void assay_run_file_set_name(struct assay_run_file *file, const char *name);

/* Appends the names in the folder that making the file replaces or removes, each with a terminator.
 */
int assay_run_file_names(struct assay_buffer *names, const struct assay_run_file *file,
                         struct assay_error *err);

void assay_run_file_free(struct assay_run_file *file);

#endif
