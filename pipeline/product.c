#include "pipeline/product.h"

#include "base/output.h"
#include "base/progress.h"
#include "quantize/naming.h"
#include "quantize/quantizer.h"

int assay_product_plan(struct assay_product *product, const struct assay_source *source,
                       const struct assay_wishes *wishes, struct assay_error *err)
{
    product->wishes = *wishes;
    if (source->tensor_count == 0)
        return assay_fail(err, "%s holds no tensors", source->name);
    if (assay_plan_make(&product->plan, source, &product->wishes, err) != 0)
        return -1;
    product->content = assay_quantizer_open(&product->plan, err);
    return product->content ? 0 : -1;
}

int assay_product_place(struct assay_product *product, const char *where, bool replace,
                        struct assay_error *err)
{
    struct assay_buffer path = {0};
    assay_buffer_puts(&path, where);
    if (assay_is_folder(where)) {
        assay_buffer_puts(&path, assay_ends_with(where, "/") ? "" : "/");
        assay_append_file_stem(&path, product->content);
        assay_buffer_printf(&path, "-%s.gguf", assay_plan_label(&product->plan)->name);
    }
    int status =
        assay_buffer_check(&path, err) != 0 ? -1 : assay_path(product->path, err, "%s", path.data);
    assay_buffer_free(&path);
    if (status != 0 || assay_source_protect(product->content, product->path, err) != 0)
        return -1;
    return assay_output_check(product->path, replace, err);
}

void assay_product_warn(const struct assay_product *product)
{
    struct assay_buffer caveat = {0};
    assay_plan_caveat(&caveat, &product->plan);
    if (caveat.size)
        assay_note("%s", caveat.data);
    assay_buffer_free(&caveat);
}

void assay_product_free(struct assay_product *product)
{
    assay_source_close(product->content);
    assay_plan_free(&product->plan);
}
