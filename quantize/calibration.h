/* What the calibrated files of a job share: the model, the text that it is run on, and the imatrix
 * that comes of that. */
#ifndef ASSAY_QUANTIZE_CALIBRATION_H
#define ASSAY_QUANTIZE_CALIBRATION_H

#include "datasets/chunks.h"
#include "engine/model.h"
#include "quantize/params.h"

/* Macros, so that --help can spell them. The second is the most that a GPU takes by default. */
#define ASSAY_DEFAULT_CALIBRATION_CHUNKS 128
#define ASSAY_GPU_CALIBRATION_CHUNKS 512

/* Start from {0}, and close it whatever happens. */
struct assay_calibration {
    const struct assay_quantize_params *params; /* borrowed; they name a text */
    struct assay_model *model;
    /* Samples its own text: `model`, or the original of a rotated one, which takes less memory. */
    const struct assay_model *sampled_model;
    size_t wanted;                /* chunks; by default, a GPU wants more than the params ask for */
    struct assay_chunks chunks;   /* the model's own text has none until it is sampled */
    struct assay_chunks joined;   /* none unless the params have a joined_context */
    struct assay_imatrix imatrix; /* names the text, and has no entries until it is collected */
    bool has_chat;                /* some of the model's own text came through its chat template */
};

static inline bool assay_samples_own_text(const struct assay_quantize_params *params)
{
    return params->calibration_text && strcmp(params->calibration_text, ASSAY_OWN_TEXT) == 0;
}

/* The number of chunks that the params ask for, or the default. A text may have fewer. */
static inline size_t assay_chunks_asked(const struct assay_quantize_params *params)
{
    return params->calibration_chunks ? params->calibration_chunks
                                      : ASSAY_DEFAULT_CALIBRATION_CHUNKS;
}

/* Opens the model, which borrows `source`. */
int assay_calibration_open(struct assay_calibration *calibration, const struct assay_source *source,
                           const struct assay_quantize_params *params, struct assay_error *err);
void assay_calibration_close(struct assay_calibration *calibration);

/* Each of these two gives the calibration its chunks: from a text, or sampled by the model. */
int assay_calibration_read_text(struct assay_calibration *calibration, struct assay_error *err);
int assay_calibration_sample_text(struct assay_calibration *calibration,
                                  struct assay_backend *backend, struct assay_error *err);

/* How many chunks `count` of the text's become once they are joined. */
size_t assay_joined_count(const struct assay_quantize_params *params, size_t count);

/* Fills `joined` from the chunks, if the params ask for that. */
int assay_calibration_join(struct assay_calibration *calibration, struct assay_error *err);

/* What the imatrix and the Hessians are collected on. */
static inline const struct assay_chunks *
assay_statistics_chunks(const struct assay_calibration *calibration)
{
    return calibration->joined.count ? &calibration->joined : &calibration->chunks;
}

/* Fills the imatrix. */
int assay_calibration_collect(struct assay_calibration *calibration, struct assay_backend *backend,
                              struct assay_error *err);

/* How many chunks there are, or will be once they are sampled. */
size_t assay_calibration_chunk_count(const struct assay_calibration *calibration);

#endif
