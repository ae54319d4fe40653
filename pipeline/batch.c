#include "pipeline/batch.h"

#include <string.h>

#include "gguf/edits.h"
#include "gguf/writer.h"
#include "kernels/device.h"
#include "quantize/calibrate.h"
#include "quantize/naming.h"
#include "quantize/quantizer.h"

static void clear_product(struct assay_product *product)
{
    assay_parts_free(&product->parts);
    assay_source_close(product->content);
    product->content = NULL;
    assay_plan_free(&product->plan);
}

static int plan_product(struct assay_product *product, const struct assay_batch *batch,
                        struct assay_error *err)
{
    clear_product(product);
    if (assay_plan_make(&product->plan, batch->source, &product->wishes, err) != 0)
        return -1;
    product->content = assay_quantizer_open(&product->plan, batch->offload, err);
    return product->content ? assay_edits_apply(&product->content->keys, batch->order.edits, err)
                            : -1;
}

static int place_product(struct assay_product *product, const struct assay_order *order,
                         struct assay_error *err)
{
    struct assay_buffer path = {0};
    assay_buffer_puts(&path, order->where ? order->where : "");
    if (!order->where || assay_is_folder(order->where)) {
        assay_buffer_puts(&path, !order->where || assay_ends_with(order->where, "/") ? "" : "/");
        assay_append_file_stem(&path, product->content);
        assay_buffer_printf(&path, "-%s.gguf", assay_plan_label(&product->plan)->name);
    }
    int status =
        assay_buffer_check(&path, err) != 0
            ? -1
            : assay_parts_lay_out(&product->parts, product->content, path.data, order->split, err);
    assay_buffer_free(&path);
    return status == 0 && order->where ? assay_gguf_check(&product->parts, order->replace, err)
                                       : status;
}

static int plan_all(struct assay_batch *batch, struct assay_error *err)
{
    const char *where = batch->order.where;
    for (size_t i = 0; i < batch->count; i++)
        if (plan_product(&batch->products[i], batch, err) != 0)
            return -1;
    if (where && assay_ends_with(where, "/") && assay_make_folder(where, err) != 0)
        return -1;
    for (size_t i = 0; i < batch->count; i++)
        if (place_product(&batch->products[i], &batch->order, err) != 0)
            return -1;
    return 0;
}

static int prepare_calibration(struct assay_batch *batch, struct assay_error *err)
{
    const struct assay_order *order = &batch->order;
    batch->model = assay_model_open(batch->source, err);
    if (!batch->model)
        return assay_fail(err, "%s; --calib has to run the model, but --imatrix serves any",
                          err->message);
    assay_imatrix_add_dataset(&batch->imatrix, assay_string_of(order->calibration_text));
    batch->order.wishes.imatrix = &batch->imatrix;
    batch->order.wishes.imatrix_to_come = true;
    return assay_chunks_load(
        &batch->chunks, (struct assay_text_spec){.name = order->calibration_text},
        &batch->source->keys,
        (struct assay_protocol){.context = order->context, .wanted = order->calibration_chunks},
        err);
}

int assay_batch_plan(struct assay_batch *batch, const struct assay_source *source,
                     const struct assay_order *order, const struct assay_recipe *recipes,
                     size_t count, struct assay_error *err)
{
    *batch = (struct assay_batch){.source = source,
                                  .order = *order,
                                  .products = assay_alloc(count, sizeof *batch->products, err)};
    if (!batch->products)
        return -1;
    batch->count = count;
    if (source->tensor_count == 0)
        return assay_fail(err, "%s holds no tensors", source->name);
    if (order->calibration_text && prepare_calibration(batch, err) != 0)
        return -1;
    if (order->backend && !assay_is_cpu(order->backend)) {
        batch->offload = assay_offload_open(order->backend->name, err);
        if (!batch->offload)
            return -1;
    }
    for (size_t i = 0; i < count; i++) {
        batch->products[i].wishes = batch->order.wishes;
        batch->products[i].wishes.recipe = recipes[i];
    }
    return plan_all(batch, err);
}

void assay_batch_warn(const struct assay_batch *batch)
{
    struct assay_buffer lines = {0};
    for (size_t i = 0; i < batch->count; i++) {
        assay_plan_caveats(&lines, &batch->products[i].plan);
        assay_plan_gaps(&lines, &batch->products[i].plan);
    }
    for (size_t at = 0, size; at < lines.size; at += size + 1) {
        size = strcspn(lines.data + at, "\n");
        assay_note("%.*s", (int)size, lines.data + at);
    }
    assay_buffer_free(&lines);
}

int assay_batch_write(struct assay_batch *batch, struct assay_error *err)
{
    if (batch->model) {
        for (size_t i = 0; i < batch->count; i++)
            batch->products[i].wishes.imatrix_to_come = false;
        if (assay_calibrate(&batch->imatrix, batch->model, &batch->chunks, batch->order.backend,
                            err) != 0 ||
            plan_all(batch, err) != 0)
            return -1;
    }
    assay_batch_warn(batch);
    for (size_t i = 0; i < batch->count; i++)
        if (assay_gguf_write_parts(&batch->products[i].parts, batch->order.replace, err) != 0)
            return -1;
    return 0;
}

void assay_batch_free(struct assay_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        clear_product(&batch->products[i]);
    free(batch->products);
    assay_offload_close(batch->offload);
    assay_imatrix_free(&batch->imatrix);
    free(batch->chunks.tokens);
    free(batch->model);
}
