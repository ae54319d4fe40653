#include "quantize/quantizer.h"

#include "gguf/rounding.h"
#include "quantize/encode/encoders.h"

enum {
    STRIP_WEIGHTS = 1 << 16 /* small enough to stay in the cache */
};

struct quantizer {
    const struct assay_plan *plan;
    enum assay_isa isa;
};

static int check_values(const struct assay_tensor *tensor, const float *x, size_t count,
                        struct assay_error *err)
{
    float peak = 0;
    for (size_t i = 0; i < count; i++)
        peak = assay_peak(peak, x[i]);
    if (!isfinite(peak))
        return assay_fail(err, "%s holds a NaN or an infinite weight", tensor->name);
    if (tensor->type->id == ASSAY_F16 && isinf(assay_from_f16(assay_to_f16(peak))))
        return assay_fail(err, "%s holds a weight of %g, beyond the range of F16; use BF16 or F32",
                          tensor->name, peak);
    return 0;
}

/* Leaves the rows, as the original has them, in `values`. */
static int read_strip(const struct quantizer *quantizer, const struct assay_tensor *tensor,
                      void *out, float *values, size_t first_row, size_t rows,
                      struct assay_error *err)
{
    const struct assay_source *source = quantizer->plan->source;
    const struct assay_tensor *original = &source->tensors[tensor->origin];
    if (original->type != tensor->type)
        return assay_source_floats(source, original, values, first_row, rows, err);
    if (source->read(source, original, out, first_row, rows, err) != 0)
        return -1;
    tensor->type->decode(values, out, rows * tensor->cols);
    return 0;
}

static int read_rows(const struct assay_source *source, const struct assay_tensor *tensor,
                     void *out, size_t first_row, size_t rows, struct assay_error *err)
{
    const struct quantizer *quantizer = source->state;
    const struct assay_source *inner = quantizer->plan->source;
    const struct assay_tensor *original = &inner->tensors[tensor->origin];
    if (!tensor->type->decode)
        return inner->read(inner, original, out, first_row, rows, err);

    size_t cols = tensor->cols, step = assay_ceil_div(STRIP_WEIGHTS, cols);
    float *importance = assay_alloc((step + 1) * cols, sizeof(float), err);
    if (!importance)
        return -1;
    float *values = importance + cols;
    for (size_t i = 0; i < cols; i++)
        importance[i] = 1;
    int status = 0;
    for (size_t row = 0; row < rows && status == 0; row += step) {
        size_t count = assay_min(step, rows - row);
        char *bytes = (char *)out + row * tensor->row_bytes;
        status = read_strip(quantizer, tensor, bytes, values, first_row + row, count, err);
        if (status == 0)
            status = check_values(tensor, values, count * cols, err);
        for (size_t r = 0; status == 0 && original->type != tensor->type && r < count; r++)
            assay_encode(bytes + r * tensor->row_bytes, tensor->type, values + r * cols, importance,
                         cols, quantizer->isa);
    }
    free(importance);
    return status;
}

struct assay_source *assay_quantizer_open(const struct assay_plan *plan, struct assay_error *err)
{
    const struct assay_source *inner = plan->source;
    struct assay_source *source = assay_source_create(inner->name, sizeof(struct quantizer), err);
    if (!source)
        return NULL;
    *(struct quantizer *)source->state = (struct quantizer){plan, assay_best_isa()};
    source->read = read_rows;
    assay_buffer_append(&source->files, inner->files.data, inner->files.size);
    assay_keys_copy(&source->keys, &inner->keys);
    assay_keys_set_u32(&source->keys, "general.file_type", assay_plan_label(plan)->file_type);
    assay_keys_set_u32(&source->keys, "general.quantization_version", 2);

    int status = 0;
    for (size_t i = 0; i < inner->tensor_count && status == 0; i++) {
        struct assay_tensor tensor = inner->tensors[i];
        tensor.type = plan->choices[i].type;
        tensor.origin = i;
        status = assay_source_add(source, &tensor, err);
    }
    if (status == 0 && assay_source_seal(source, err) == 0)
        return source;
    assay_source_close(source);
    return NULL;
}
