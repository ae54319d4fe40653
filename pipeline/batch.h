/* Model files to be made from one source: first planned, with every check that needs no weights,
 * and then calibrated for and written. */
#ifndef ASSAY_PIPELINE_BATCH_H
#define ASSAY_PIPELINE_BATCH_H

#include "base/json.h"
#include "datasets/chunks.h"
#include "engine/model.h"
#include "gguf/parts.h"
#include "quantize/offload.h"
#include "quantize/plan.h"

/* What is asked of all the files. Everything is borrowed. */
struct assay_order {
    struct assay_wishes wishes; /* but for the recipe, which is each file's own */
    const json_t *edits;        /* see gguf/edits.h; or NULL */
    struct assay_split split;
    const char *where; /* a file; or a folder, for conventional names. NULL only plans. */
    bool replace;

    const char *calibration_text; /* or NULL */
    size_t calibration_chunks, context;
    struct assay_backend *backend; /* calibrates and, if it is a GPU, encodes; may be NULL */
};

struct assay_product {
    struct assay_wishes wishes;
    struct assay_plan plan;
    struct assay_source *content;
    struct assay_parts parts;
};

/* Start from {0}, do not move it once planned, and free it whatever happens. */
struct assay_batch {
    const struct assay_source *source;
    struct assay_order order;
    struct assay_product *products;
    size_t count;

    struct assay_offload *offload;
    struct assay_model *model; /* these three serve calibration */
    struct assay_chunks chunks;
    struct assay_imatrix imatrix;
};

/* Plans a file for each recipe, which it borrows. If `order->where` ends in a slash, that folder is
 * made, but only once the plans are known to be sound. */
int assay_batch_plan(struct assay_batch *batch, const struct assay_source *source,
                     const struct assay_order *order, const struct assay_recipe *recipes,
                     size_t count, struct assay_error *err);

/* Notes on stderr how the files will differ from their names, and the gaps in the imatrix. */
void assay_batch_warn(const struct assay_batch *batch);

/* Calibrates if that was ordered, warns, and writes the files. */
int assay_batch_write(struct assay_batch *batch, struct assay_error *err);

void assay_batch_free(struct assay_batch *batch);

#endif
