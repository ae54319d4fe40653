/* What the main job (run.h) is asked for. */
#ifndef ASSAY_RUN_JOB_H
#define ASSAY_RUN_JOB_H

#include "eval/gates.h"
#include "eval/results.h"
#include "quantize/params.h"

/* One process does the whole job. Or else it is cut into tasks: one prepares, one for each file
 * makes and measures that file, and one reports. */
enum assay_run_stage {
    ASSAY_WHOLE_RUN,
    ASSAY_PREPARE, /* what the files share: the calibration, the sensitivities and the base */
    ASSAY_MAKE,
    ASSAY_REPORT, /* needs no back end */
};

struct assay_run_text {
    const char *name;
    struct assay_chunks chunks;
};

struct assay_run_job {
    enum assay_run_stage stage;
    size_t file;                           /* for ASSAY_MAKE: its number in `files` */
    const struct assay_error *task_errors; /* for ASSAY_REPORT: how each file's task failed */

    const struct assay_model *model;
    const struct assay_llama_engine *engine; /* runs it and the files; NULL for our own engine */
    const char *model_path;                  /* as it was given, for a worker to load */
    /* Of every file, but for the recipe. Activations other than exact give it a second figure. */
    struct assay_quantize_params params;
    const char *folder;
    const char *repo;  /* OWNER/NAME, where the folder will be on the hub; or NULL */
    bool dry_run;      /* see preview.h */
    bool replace;      /* do all the work again, and replace files that are not assay's */
    bool no_projector; /* write none, even if the checkpoint has one */
    struct assay_backend *backend; /* does all the work; NULL for a report */
    const struct assay_recipe *files;
    size_t file_count;
    const struct assay_kv *caches;
    size_t cache_count;
    struct assay_kv base_cache;
    struct assay_exec_options exec; /* with exact activations */
    struct assay_gates gates;

    const json_t *heading;                  /* the members that the result starts with */
    const struct assay_chunks *chunks;      /* of the test text */
    struct assay_string text;               /* that the chunks were cut from */
    const struct assay_buffer *local_paths; /* see public.h */
    size_t baseline;                        /* chunks that a full check takes to the CPU */
    bool checks_all_in_full;                /* even after one has passed, and with no savings */

    const struct assay_run_text *later_texts; /* that the files are measured on too */
    size_t later_text_count;
    size_t chat_prompts; /* the most that a chat model answers; 0 for all */
    bool no_chat;

    double timeout;       /* seconds that the device may stand still in a check; 0 for no limit */
    size_t gpu_memory;    /* for a check; 0 for all */
    const char *evidence; /* the folder for what a failed check saves */
    const char *no_check; /* why the check cannot be run, or NULL if it can */
};

#endif
