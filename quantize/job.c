#include "quantize/job.h"

#include <string.h>

#include "base/output.h"
#include "eval/results.h"
#include "gguf/edits.h"
#include "gguf/naming.h"
#include "gguf/superseded.h"
#include "gguf/writer.h"
#include "kernels/device.h"
#include "models/hf/local_paths.h"
#include "quantize/allocate/sizes.h"
#include "quantize/calibration.h"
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
    product->content = assay_quantizer_open(
        &product->plan, product->draft ? product->draft : batch->source, batch->chief, err);
    return product->content ? assay_edits_apply(&product->content->keys, batch->order.edits, err)
                            : -1;
}

static int place_product(struct assay_product *product, const struct assay_order *order,
                         struct assay_error *err)
{
    const char *size = product->asked->budget.name;
    struct assay_buffer path = {0};
    assay_buffer_puts(&path, order->where ? order->where : "");
    if (!order->where || assay_ends_with(order->where, "/") || assay_is_folder(order->where)) {
        assay_buffer_puts(&path, !order->where || assay_ends_with(order->where, "/") ? "" : "/");
        assay_append_file_stem(&path, product->content);
        assay_buffer_printf(&path, "-%s.gguf",
                            *size ? size : assay_plan_label(&product->plan)->name);
    }
    int status =
        assay_buffer_check(&path, err) != 0
            ? -1
            : assay_parts_lay_out(&product->parts, product->content, path.data, order->split, err);
    if (status == 0 && order->where)
        status = assay_superseded_find(&product->parts, err);
    product->recipe_path.size = 0;
    if (status == 0 && (*size || order->with_recipes))
        assay_buffer_printf(
            &product->recipe_path, "%.*s.recipe",
            (int)(path.size - (assay_ends_with(path.data, ".gguf") ? strlen(".gguf") : 0)),
            path.data);
    assay_buffer_free(&path);
    return status != 0 ? -1 : assay_buffer_check(&product->recipe_path, err);
}

int assay_batch_replan(struct assay_product *product, const struct assay_batch *batch,
                       struct assay_error *err)
{
    return plan_product(product, batch, err) != 0 ? -1 : place_product(product, &batch->order, err);
}

static int check_places(const struct assay_batch *batch, struct assay_error *err)
{
    const struct assay_order *order = &batch->order;
    if (assay_ends_with(order->where, "/") && assay_make_folder(order->where, err) != 0)
        return -1;
    for (const struct assay_product *product = batch->products;
         product < batch->products + batch->count; product++)
        if (assay_gguf_check(&product->parts, order->replace, err) != 0 ||
            (product->recipe_path.size &&
             (assay_source_protect(batch->source, product->recipe_path.data, err) != 0 ||
              assay_output_check(product->recipe_path.data, order->replace, err) != 0)))
            return -1;
    return 0;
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
    for (size_t i = 0; i < count; i++) {
        batch->products[i].asked = &recipes[i];
        batch->products[i].wishes = order->wishes;
        batch->products[i].wishes.recipe = recipes[i];
    }
    batch->chief = order->backend ? assay_crew_open(order->backend, err) : NULL;
    if ((order->backend && !batch->chief) || assay_calibration_plan(batch, err) != 0)
        return -1;
    for (struct assay_product *product = batch->products; product < batch->products + count;
         product++) {

        if ((product->asked->budget.name[0] ? assay_size_product(product, batch, NULL, err)
                                            : assay_batch_replan(product, batch, err)) != 0)
            return -1;
    }
    return order->where ? check_places(batch, err) : 0;
}

static bool is_uncalibrated(const struct assay_product *product)
{
    return !product->wishes.imatrix && assay_encodes_below_8_bits(&product->plan);
}

void assay_warn_of_plan(const struct assay_plan *plan)
{
    const struct assay_keys *keys = &plan->source->keys;
    for (size_t i = 0; i < keys->count; i++)
        if (assay_is_local_address(keys, keys->items[i].name))
            assay_note("%s has a local path, and is left out", keys->items[i].name);
    struct assay_buffer lines = {0};
    assay_plan_caveats(&lines, plan);
    assay_plan_gaps(&lines, plan);
    for (size_t at = 0, size; at < lines.size; at += size + 1) {
        size = strcspn(lines.data + at, "\n");
        assay_note("%.*s", (int)size, lines.data + at);
    }
    assay_buffer_free(&lines);
}

static int write_product(const struct assay_product *product, const struct assay_order *order,
                         struct assay_error *err)
{
    if (assay_gguf_write_parts(&product->parts, order->replace, err) != 0)
        return -1;
    return product->recipe_path.size
               ? assay_write_recipe(product, product->recipe_path.data, order, err)
               : 0;
}

int assay_batch_write(struct assay_batch *batch, struct assay_error *err)
{
    if (batch->model &&
        (assay_calibration_choose(batch, err) != 0 || assay_calibration_encode(batch, err) != 0))
        return -1;
    for (size_t i = 0; i < batch->count; i++)
        assay_warn_of_plan(&batch->products[i].plan);
    for (size_t i = 0; batch->order.where && i < batch->count; i++) {
        if (write_product(&batch->products[i], &batch->order, err) != 0)
            return -1;
        if (batch->order.calibrates_unasked && is_uncalibrated(&batch->products[i]))
            assay_note(
                "the file is uncalibrated; with --calib self, or a text, it would lose much less");
    }
    return 0;
}

void assay_describe_product(json_t *result, const struct assay_product *product)
{
    const char *size = product->asked->budget.name;
    assay_result_set_text(result, "type", *size ? size : assay_plan_label(&product->plan)->name);
    assay_result_set_text(result, "effort", assay_effort_names[product->wishes.effort]);
    if (product->recipe_path.size)
        assay_result_set_text(result, "recipe", product->recipe_path.data);
    if (*size)
        assay_result_set_real(result, "expected_kld", product->expected_kld);
}

void assay_batch_free(struct assay_batch *batch)
{
    for (struct assay_product *product = batch->products; product < batch->products + batch->count;
         product++) {
        clear_product(product);
        assay_source_close(product->draft);
        if (product->rescaled_source)
            free(product->rescaled);
        assay_recipe_free(&product->chosen);
        assay_buffer_free(&product->recipe_path);
    }
    for (size_t i = 0; i < batch->count; i++)
        assay_source_close(batch->products[i].rescaled_source);
    free(batch->products);
    assay_crew_close(batch->chief);
    assay_imatrix_free(&batch->imatrix);

    free(batch->chunks.tokens);
    free(batch->model);
}
