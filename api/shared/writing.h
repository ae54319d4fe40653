/* What the commands that write models share: their flags, and the account of what was written. */
#ifndef ASSAY_API_SHARED_WRITING_H
#define ASSAY_API_SHARED_WRITING_H

#include "cli/command.h"
#include "api/shared/texts.h"
#include "quantize/job.h"

#define WRITING_FLAGS                                                                              \
    FLAG_OUTPUT, FLAG_SPLIT_MAX_SIZE, FLAG_SPLIT_MAX_TENSORS, FLAG_METADATA, FLAG_SET,             \
        FLAG_OVERRIDE_KV, FLAG_REMOVE, FLAG_CHAT_TEMPLATE

#define QUANTIZING_FLAGS                                                                           \
    FLAG_TYPE, FLAG_PURE, FLAG_STRICT, FLAG_TENSOR_TYPE, FLAG_TENSOR_TYPE_FILE,                    \
        FLAG_OUTPUT_TENSOR_TYPE, FLAG_TOKEN_EMBEDDING_TYPE, FLAG_LEAVE_OUTPUT_TENSOR, FLAG_SIZE,   \
        FLAG_BPW, FLAG_IMATRIX, FLAG_CALIB, FLAG_CALIB_CHUNKS, FLAG_EFFORT, FLAG_SEED,             \
        FLAG_ALLOW_REQUANTIZE

/* Start from {0}, and close it whatever happens. */
struct writing {
    struct assay_quantize_request request;
    json_t *edits;
    struct assay_imatrix imatrix;
};

/* Reads the first of those sets of flags. The order has no back end yet. */
int writing_open(struct writing *writing, const struct arguments *args, struct assay_error *err);
void writing_close(struct writing *writing);

/* Reads those of the second set that do not choose types. */
int writing_read_job(struct writing *writing, const struct arguments *args,
                     struct assay_error *err);

/* Adds to `recipe` what the flags say of types, with `mix` (which may be NULL) for the rest. */
int read_recipe(struct assay_recipe *recipe, const struct arguments *args, const char *mix,
                struct assay_error *err);

/* Gives `recipe` the size `text`, which `flag` gave: bytes, or bits for --bpw or with "bpw" after
 * them. */
int read_budget(struct assay_recipe *recipe, const char *text, enum flag flag,
                struct assay_error *err);

/* Counts the files that flags name among the source's own, so that no output replaces one. */
void protect_flag_files(struct assay_source *source, const struct arguments *args);

/* Writes `source` by `recipe`, or with --dry-run only lists the plan, and delivers the result as
 * that of `command`. Opens the device if the job has a use for one. */
int write_model(const struct arguments *args, const char *command, struct assay_source *source,
                struct assay_quantize_request request, const struct assay_recipe *recipe,
                struct assay_error *err);

#endif
