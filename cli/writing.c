#include "cli/writing.h"

#include "gguf/writer.h"
#include "pipeline/product.h"

static json_t *describe(const struct assay_product *product, const char *command, bool written)
{
    const struct assay_source *content = product->content;
    json_t *result = assay_result_new(command, NULL), *tensors = json_array();
    for (size_t i = 0; i < content->tensor_count; i++) {
        const struct assay_choice *choice = &product->plan.choices[i];
        json_t *tensor = assay_tensor_json(&content->tensors[i]);
        if (choice->wanted != choice->type)
            assay_result_set_text(tensor, "wanted", choice->wanted->name);
        json_array_append_new(tensors, tensor);
    }
    assay_result_set_text(json_object_get(result, "settings"), "model", content->name);
    if (written)
        assay_result_set_text(result, "path", product->path);
    assay_result_set_text(result, "type", assay_plan_label(&product->plan)->name);
    assay_result_set_count(result, "bytes", assay_gguf_size(content));
    json_object_set_new(result, "bits_per_weight", assay_json_number(assay_source_bits(content)));
    json_object_set_new(result, "tensors", tensors);
    return result;
}

static void report(struct assay_document *document, const json_t *result)
{
    const char *path = assay_json_text(result, "path", NULL);
    char size[32];
    if (!path)
        assay_report_tensors(document, json_object_get(result, "tensors"));
    assay_paragraph(document, "%s%s: %s, %.0f bytes (%s), %.2f bits per weight.",
                    path ? "Wrote " : "Would write", path ? path : "",
                    assay_json_text(result, "type", ""), assay_json_real(result, "bytes"),
                    assay_format_bytes(size, assay_json_real(result, "bytes")),
                    assay_json_real(result, "bits_per_weight"));
}

static int produce(struct assay_product *product, const struct arguments *args, const char *where,
                   struct assay_error *err)
{
    if (args->values[FLAG_DRY_RUN]) {
        assay_product_warn(product);
        return 0;
    }
    if ((assay_ends_with(where, "/") && assay_make_folder(where, err) != 0) ||
        assay_product_place(product, where, forced(args), err) != 0)
        return -1;
    assay_product_warn(product);
    return assay_gguf_write(product->content, product->path, forced(args), err);
}

int write_model(const struct arguments *args, const char *command,
                const struct assay_source *source, const struct assay_wishes *wishes,
                const char *where, struct assay_error *err)
{
    struct assay_product product = {0};
    int status = -1;
    if (check_json_path(args, source, err) == 0 &&
        assay_product_plan(&product, source, wishes, err) == 0 &&
        produce(&product, args, where, err) == 0) {
        json_t *result = describe(&product, command, !args->values[FLAG_DRY_RUN]);
        status = deliver(args, result, report, err);
        json_decref(result);
    }
    assay_product_free(&product);
    return status;
}
