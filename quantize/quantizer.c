#include "quantize/quantizer.h"

#include "gguf/rounding.h"
#include "models/hf/local_paths.h"
#include "quantize/encode/encoders.h"
#include "quantize/offload.h"
#include "quantize/rotation.h"

enum {
    CPU_STRIP_WEIGHTS = 1 << 16, /* few enough to stay in the cache */
    GPU_STRIP_WEIGHTS = 1 << 23, /* enough to fill a GPU, with the other streams */
};

struct quantizer {
    const struct assay_plan *plan;
    const struct assay_source *weights;
    struct assay_pool_thread *main_thread;
    enum assay_isa isa;
    const struct assay_tensor *head; /* if its importances are guessed */
    struct assay_imatrix guess;
};

/* The least magnitude that would be stored as infinity. */
static float overflow_limit(const struct assay_type *type)
{
    if (type->id == ASSAY_F16)
        return 65520;
    if (type->id == ASSAY_BF16)
        return 0x1.ffp127f;
    return INFINITY;
}

/* Compared as bits, a NaN is beyond the limit too. */
static int check_values(const struct assay_strip *strip, const float *x, size_t count,
                        struct assay_error *err)
{
    const float limit = overflow_limit(strip->type);
    int32_t beyond = 0;
    for (size_t i = 0; i < count; i++)
        beyond |= (int32_t)assay_bits_of(limit) - 1 - (int32_t)(assay_bits_of(x[i]) & 0x7fffffffu);
    if (beyond >= 0)
        return 0;
    float peak = 0;
    for (size_t i = 0; i < count; i++)
        peak = assay_peak(peak, x[i]);
    if (!isfinite(peak))
        return assay_refuse_weight(strip->tensor, err);
    return assay_fail(err, "%s holds a weight of %g, beyond the range of %s; use a wider type",
                      strip->tensor->name, peak, strip->type->name);
}

/* Rows that keep their type are decoded only to be checked. */
static int convert_rows(char *out, float *values, const struct assay_strip *strip,
                        enum assay_isa isa, struct assay_error *err)
{
    const struct assay_source *source = strip->source;
    const struct assay_tensor *tensor = strip->tensor;
    const size_t count = strip->rows * tensor->cols;
    if (tensor->type == strip->type) {
        if (source->read(source, tensor, out, strip->first_row, strip->rows, err) != 0)
            return -1;
        tensor->type->decode(values, out, count);
        return check_values(strip, values, count, err);
    }
    if (assay_source_floats(source, tensor, values, strip->first_row, strip->rows, err) != 0 ||
        check_values(strip, values, count, err) != 0)
        return -1;
    for (size_t r = 0; r < strip->rows; r++)
        assay_encode(out + r * assay_row_bytes(strip->type, tensor->cols), strip->type,
                     values + r * tensor->cols, strip->importance, strip->quick, tensor->cols, isa);
    return 0;
}

static int encode_on_cpu(char *out, const struct assay_strip *whole, enum assay_isa isa,
                         struct assay_error *err)
{
    size_t cols = whole->tensor->cols, step = assay_ceil_div(CPU_STRIP_WEIGHTS, cols);
    float *values = assay_alloc(step * cols, sizeof *values, err);
    if (!values)
        return -1;
    int status = 0;
    for (size_t row = 0; row < whole->rows && status == 0; row += step) {
        struct assay_strip strip = *whole;
        strip.first_row += row;
        strip.rows = assay_min(step, whole->rows - row);
        status =
            convert_rows(out + row * assay_row_bytes(strip.type, cols), values, &strip, isa, err);
    }
    free(values);
    return status;
}

static bool is_offloaded(const struct quantizer *quantizer, const struct assay_type *from,
                         const struct assay_type *to)
{
    return quantizer->main_thread && quantizer->main_thread->encoders && from != to &&
           assay_is_quantized(to);
}

static int read_rows(const struct assay_source *source, const struct assay_tensor *tensor,
                     void *out, size_t first_row, size_t rows, struct assay_error *err)
{
    const struct quantizer *quantizer = source->state;
    const struct assay_source *inner = quantizer->weights;
    const struct assay_importance *entry = quantizer->plan->choices[tensor->origin].importance;
    struct assay_strip strip = {.source = inner,
                                .tensor = &inner->tensors[tensor->origin],
                                .type = tensor->type,
                                .quick = quantizer->plan->input.weighting == ASSAY_UNWEIGHTED};
    if (strip.tensor == quantizer->head)
        entry = quantizer->guess.entries;
    const bool is_encoded =
        strip.tensor->type == tensor->type &&
        quantizer->plan->input.source->tensors[tensor->origin].type != tensor->type;
    if (is_encoded || !tensor->type->decode)
        return inner->read(inner, strip.tensor, out, first_row, rows, err);

    /* Each matrix of a stack has its own importances. */
    size_t each = entry ? tensor->ne[1] : tensor->rows, end = first_row + rows;
    float *weights = assay_alloc(tensor->cols, sizeof *weights, err);
    if (!weights)
        return -1;
    int status = 0;
    for (size_t row = first_row; row < end && status == 0; row += strip.rows) {
        char *bytes = (char *)out + (row - first_row) * tensor->row_bytes;
        strip.first_row = row;
        strip.rows = assay_min(each - row % each, end - row);
        strip.importance = NULL;
        if (entry && assay_importance_weights(weights, entry, row / each, tensor->cols))
            strip.importance = weights;
        if (is_offloaded(quantizer, strip.tensor->type, tensor->type))
            status = assay_offload_encode(quantizer->main_thread, bytes, &strip, err);
        else
            status = encode_on_cpu(bytes, &strip, quantizer->isa, err);
    }
    free(weights);
    return status;
}

/* llama.cpp's imatrix files leave the head out. But the head reads the final norm's output, so a
 * column with a large gain matters more; in GPT-2 a few such columns decide the KLD. The guess goes
 * by the embedding's name, so that every column also gets the median's weight. */
static int guess_head(struct quantizer *quantizer, struct assay_error *err)
{
    const struct assay_source *source = quantizer->plan->input.source;
    const struct assay_tensor *norm = assay_source_find(source, "output_norm.weight");
    const struct assay_tensor *head = assay_source_find(source, "output.weight");
    if (!head)
        head = assay_source_find(source, "token_embd.weight");
    if (assay_has_rotation(source))
        return 0; /* a rotated head's columns are not those of the norm */
    if (!norm || !head || !norm->type->decode || norm->rows != 1 || norm->cols != head->cols ||
        head->rows != head->ne[1] || quantizer->plan->choices[head - source->tensors].importance)
        return 0;
    struct assay_importance entry = {.name = "token_embd.weight",
                                     .cols = norm->cols,
                                     .matrices = 1,
                                     .sums = assay_alloc(norm->cols, sizeof(float), err),
                                     .counts = &(float){1}};
    int status = -1;
    if (!entry.sums || assay_source_floats(source, norm, entry.sums, 0, 1, err) != 0)
        goto done;
    for (size_t i = 0; i < entry.cols; i++)
        entry.sums[i] = fminf(entry.sums[i] * entry.sums[i], 1e30f); /* a NaN is refused later */
    quantizer->head = head;
    status = assay_imatrix_add(&quantizer->guess, &entry, err);
done:
    free(entry.sums);
    return status;
}

static void release(void *state)
{
    assay_imatrix_free(&((struct quantizer *)state)->guess);
}

/* The imatrix's keys are llama-quantize's. A copy keeps the record of how its tensors were made. */
static void record_provenance(struct assay_keys *keys, const struct assay_plan *plan)
{
    const struct assay_quantize_params *params = plan->input.params;
    const struct assay_recipe *recipe = plan->input.recipe;
    const bool copy = !recipe->mix && !recipe->rule_count && !plan->input.rotated;
    if (!copy || !assay_keys_find(keys, "general.file_type"))
        assay_keys_set_u32(keys, "general.file_type", assay_plan_label(plan)->file_type);
    assay_keys_set_u32(keys, "general.quantization_version", 2);
    if (copy)
        return;
    struct assay_buffer text = {0};
    assay_keys_remove_prefix(keys, "quantize.");
    assay_recipe_print(&text, recipe);
    assay_keys_set_text(keys, "quantize.recipe", text.failed ? "" : text.data);
    if (params->effort > ASSAY_FAST)
        assay_keys_set_text(keys, "quantize.effort", assay_effort_names[params->effort]);
    const struct assay_imatrix *imatrix = plan->input.imatrix;
    if (imatrix) {
        text.size = 0;
        assay_buffer_puts(&text, "");
        for (size_t i = 0, cursor = 0; i < imatrix->datasets.count; i++) {
            struct assay_string name = assay_key_next_string(&imatrix->datasets, &cursor);
            assay_buffer_printf(&text, "%s%.*s", i ? ", " : "", (int)name.size, name.data);
        }
        if (params->imatrix_name)
            assay_keys_set_text(keys, "quantize.imatrix.file", params->imatrix_name);
        assay_keys_set_text(keys, "quantize.imatrix.dataset", text.failed ? "" : text.data);
        if (params->effort <= ASSAY_FAST)
            assay_keys_set_u32(keys, "quantize.imatrix.entries_count", imatrix->count);
        assay_keys_set_u32(keys, "quantize.imatrix.chunks_count", imatrix->chunk_count);
    }
    keys->failed |= text.failed;
    assay_buffer_free(&text);
}

struct assay_source *assay_quantizer_open(const struct assay_plan *plan,
                                          const struct assay_source *weights,
                                          struct assay_pool_thread *main_thread,
                                          struct assay_error *err)
{
    const struct assay_source *inner = plan->input.source;
    struct assay_source *source = assay_source_create(inner->name, sizeof(struct quantizer), err);
    if (!source)
        return NULL;
    *(struct quantizer *)source->state = (struct quantizer){
        .plan = plan, .weights = weights, .main_thread = main_thread, .isa = assay_best_isa()};
    source->release = release;
    source->read = read_rows;
    assay_buffer_append(&source->files, inner->files.data, inner->files.size);
    assay_keys_copy(&source->keys, &inner->keys);
    for (size_t i = 0; i < inner->keys.count; i++)
        if (assay_is_local_address(&inner->keys, inner->keys.items[i].name))
            assay_keys_remove(&source->keys, inner->keys.items[i].name);
    record_provenance(&source->keys, plan);

    if (!plan->input.dry_run && guess_head(source->state, err) != 0)
        goto failed;
    for (size_t i = 0; i < inner->tensor_count; i++) {
        struct assay_tensor tensor = inner->tensors[i];
        tensor.type = plan->choices[i].type;
        tensor.origin = i;
        tensor.best_read = 0;
        if (is_offloaded(source->state, weights->tensors[i].type, tensor.type))
            tensor.best_read = GPU_STRIP_WEIGHTS;
        if (assay_source_add(source, &tensor, err) != 0)
            goto failed;
    }
    if (assay_source_seal(source, err) != 0)
        goto failed;
    return source;
failed:
    assay_source_close(source);
    return NULL;
}
