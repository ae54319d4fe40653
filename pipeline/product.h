/* One model file to be made: first planned, with every check that needs no weights, then written.
 */
#ifndef ASSAY_PIPELINE_PRODUCT_H
#define ASSAY_PIPELINE_PRODUCT_H

#include "base/file.h"
#include "quantize/plan.h"

/* Start from {0}, and do not move it once planned. */
struct assay_product {
    struct assay_wishes wishes;
    struct assay_plan plan;
    struct assay_source *content;
    char path[PATH_MAX];
};

/* Borrows `source`. Free the product even if this fails. */
int assay_product_plan(struct assay_product *product, const struct assay_source *source,
                       const struct assay_wishes *wishes, struct assay_error *err);

/* Settles its path: `where`, or if that is a folder, the conventional name inside it. Refuses a
 * path that is an input, or that exists unless `replace` is set. */
int assay_product_place(struct assay_product *product, const char *where, bool replace,
                        struct assay_error *err);

/* Notes on stderr if the mix will not be what its name says. */
void assay_product_warn(const struct assay_product *product);

void assay_product_free(struct assay_product *product);

#endif
