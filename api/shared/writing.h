/* What the commands that write a model by a recipe share: convert, quantize, synth and run. */
#ifndef ASSAY_API_SHARED_WRITING_H
#define ASSAY_API_SHARED_WRITING_H

#include "api/results.h"

/* What a request asks of the quantizer, with the files that it names read. Start from {0}, do not
 * move it, and close it whatever happens. */
struct assay_writing {
    struct assay_quantize_request quantize; /* without a back end */
    json_t *edits;
    struct assay_imatrix imatrix;
};

int assay_writing_open(struct assay_writing *writing, const struct assay_request *request,
                       struct assay_error *err);
void assay_writing_close(struct assay_writing *writing);

/* Adds to `recipe` what the options say of single tensors, --recipe, and then `mix` for the rest.
 * `mix` may be NULL. */
int assay_request_recipe(struct assay_recipe *recipe, const struct assay_request *request,
                         const char *mix, struct assay_error *err);

/* Fills `recipe` for a conversion to `type`. If that is NULL, tensors keep their types, but widened
 * matrices are rounded, and `source` gets a caveat that says so. */
int assay_conversion_recipe(struct assay_recipe *recipe, struct assay_source *source,
                            const char *type, struct assay_error *err);

/* Gives `recipe` a size in place of a mix. */
int assay_set_budget(struct assay_recipe *recipe, struct assay_budget budget,
                     struct assay_error *err);

/* Writes `source` by `recipe`, or with --dry-run only plans it. Opens the device if the job has a
 * use for one. */
int assay_write_model(json_t **result, const struct assay_request *request,
                      const struct assay_writing *writing, struct assay_source *source,
                      const struct assay_recipe *recipe, struct assay_error *err);

#endif
