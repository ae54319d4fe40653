/* What the commands that run a model share: their flags, the model, the text and the device. */
#ifndef ASSAY_CLI_TRIAL_H
#define ASSAY_CLI_TRIAL_H

#include "cli/command.h"
#include "pipeline/models.h"

#define TRIAL_FLAGS                                                                                \
    FLAG_TEXT, FLAG_CTX, FLAG_CHUNKS, FLAG_KV, FLAG_KV_ROTATE, FLAG_KV_TAIL, FLAG_ACTIVATIONS,     \
        FLAG_UBATCH, FLAG_SEQUENCES, FLAG_OFF, FLAG_DEVICE

enum {
    MAX_CACHES = 64
};

/* Start from {0}, and close it whatever happens. */
struct trial {
    const char *text;
    size_t context, wanted_chunks, baseline;
    struct assay_kv caches[MAX_CACHES], base_cache;
    size_t cache_count;
    struct assay_paths paths;

    struct assay_loaded loaded; /* the first operand */
    struct assay_chunks chunks;
    struct assay_backend *backend;
    struct assay_error no_gpu; /* why the device is the CPU, if it is */
};

/* Reads the flags, then opens the model. `most_caches` is how many types --kv may list. */
int trial_open(struct trial *trial, const struct arguments *args, size_t most_caches,
               struct assay_error *err);

/* Opens the device that --device names, and loads the text meanwhile. */
int trial_start(struct trial *trial, const struct arguments *args, struct assay_error *err);

/* Opens only the device. */
int trial_open_device(struct trial *trial, const struct arguments *args, struct assay_error *err);

/* A result with the trial's settings. */
json_t *trial_result(const struct trial *trial, const char *command);

void trial_close(struct trial *trial);

#endif
