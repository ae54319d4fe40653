#include "quantize/convert/tensors.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "quantize/convert/dialects.h"
#include "quantize/convert/safetensors.h"
#include "quantize/facts.h"

/* Where one stored tensor goes. */
struct mapping {
    const struct assay_stored *stored;
    enum assay_role role;
    enum assay_transform transform;
    size_t layer;
    long expert; /* -1 unless it is one expert of a stack */
    bool bias;
};

struct checkpoint {
    struct assay_config config;
    struct assay_safetensors weights;
    struct mapping *mappings; /* a tensor's `origin` indexes them; rope_freqs has `count` */
    size_t count;
};

static bool skip_prefix(const char **text, const char *prefix)
{
    bool there = assay_starts_with(*text, prefix);
    *text += there ? strlen(prefix) : 0;
    return there;
}

/* Buffers that older versions of Transformers saved beside the weights. */
static bool is_buffer(const char *name)
{
    return assay_ends_with(name, "rotary_emb.inv_freq") || assay_ends_with(name, ".attn.bias") ||
           assay_ends_with(name, ".attn.masked_bias");
}

static bool skip_number(const char **text, long *number)
{
    char *end;
    if (!isdigit((unsigned char)**text))
        return false;
    *number = strtol(*text, &end, 10);
    *text = end;
    return true;
}

/* Stacks of experts are sometimes saved without a suffix. */
static bool follows_rule(struct mapping *mapping, const struct assay_name_rule *rule,
                         const char *name)
{
    mapping->expert = -1;
    for (const char *wanted = rule->name; *wanted; wanted++)
        if (*wanted == '#' ? !skip_number(&name, &mapping->expert) : *name++ != *wanted)
            return false;
    mapping->bias = strcmp(name, ".bias") == 0;
    mapping->role = rule->role;
    mapping->transform =
        mapping->bias && rule->transform == ASSAY_TRANSPOSED ? ASSAY_AS_IS : rule->transform;
    return mapping->bias || strcmp(name, ".weight") == 0 ||
           (!*name && assay_roles[rule->role].stacked);
}

static bool map_name(struct mapping *mapping, const struct assay_dialect *dialect, const char *name)
{
    long layer = 0;
    skip_prefix(&name, dialect->prefix);
    bool in_layer = skip_prefix(&name, dialect->layers) && skip_number(&name, &layer) &&
                    skip_prefix(&name, ".");
    mapping->layer = (size_t)layer;
    for (size_t list = 0; list < ASSAY_COUNT(dialect->names) && dialect->names[list]; list++)
        for (const struct assay_name_rule *rule = dialect->names[list]; rule->name; rule++)
            if (in_layer == (assay_roles[rule->role].part == ASSAY_IN_LAYER) &&
                follows_rule(mapping, rule, name))
                return true;
    return false;
}

static bool has_fitting_dims(const struct mapping *mapping)
{
    const struct assay_stored *stored = mapping->stored;
    if (mapping->bias || assay_roles[mapping->role].rows == ASSAY_ONE)
        return stored->dims == 1 && !assay_roles[mapping->role].stacked;
    if (assay_roles[mapping->role].stacked && mapping->expert < 0)
        return stored->dims == 3 &&
               (mapping->transform != ASSAY_GATE_THEN_UP || stored->shape[1] % 2 == 0);
    return stored->dims == 2;
}

static int in_forward_order(const void *left, const void *right)
{
    const struct mapping *a = left, *b = right;
    const size_t x[] = {assay_roles[a->role].part, a->layer, a->role, a->bias, (size_t)a->expert};
    const size_t y[] = {assay_roles[b->role].part, b->layer, b->role, b->bias, (size_t)b->expert};
    for (size_t i = 0; i < ASSAY_COUNT(x); i++)
        if (x[i] != y[i])
            return x[i] < y[i] ? -1 : 1;
    return 0;
}

static int map_all(struct checkpoint *checkpoint, struct assay_error *err)
{
    const struct assay_safetensors *weights = &checkpoint->weights;
    checkpoint->mappings = assay_alloc(2 * weights->count, sizeof *checkpoint->mappings, err);
    if (!checkpoint->mappings)
        return -1;
    for (size_t i = 0; i < weights->count; i++) {
        const struct assay_stored *stored = &weights->tensors[i];
        if (is_buffer(stored->name))
            continue;
        struct mapping *mapping = &checkpoint->mappings[checkpoint->count++];
        mapping->stored = stored;
        if (!map_name(mapping, checkpoint->config.dialect, stored->name))
            return assay_fail(err, "the tensor %s has no place in the family %s", stored->name,
                              checkpoint->config.shape.family->name);
        if (!stored->type)
            return assay_fail(err, "%s holds %s; only F32, F16 and BF16 are supported",
                              stored->name, stored->dtype);
        if (!has_fitting_dims(mapping))
            return assay_fail(err, "%s has a shape that does not fit its name", stored->name);
        if (mapping->transform == ASSAY_GATE_THEN_UP) {
            mapping[1] = mapping[0];
            mapping[1].role++;
            checkpoint->count++;
        }
    }
    qsort(checkpoint->mappings, checkpoint->count, sizeof *checkpoint->mappings, in_forward_order);
    return 0;
}

static bool same_bytes(const struct assay_safetensors *weights, const struct assay_stored *a,
                       const struct assay_stored *b)
{
    char x[32768], y[sizeof x];
    struct assay_error ignored; /* converting the tensor will meet it again */
    bool same = a->type == b->type && a->bytes == b->bytes;
    for (uint64_t at = 0; same && at < a->bytes; at += sizeof x) {
        size_t size = assay_min(sizeof x, a->bytes - at);
        same = assay_safetensors_read(weights, a, x, at, size, &ignored) == 0 &&
               assay_safetensors_read(weights, b, y, at, size, &ignored) == 0 &&
               memcmp(x, y, size) == 0;
    }
    return same;
}

/* The embedding sorts first and the head last. A tied head that was saved all the same is dropped.
 */
static int settle_head(struct checkpoint *checkpoint, struct assay_error *err)
{
    if (checkpoint->count == 0)
        return assay_fail(err, "the checkpoint holds no weights");
    const struct mapping *first = checkpoint->mappings, *last = first + checkpoint->count - 1;
    if (last->role != ASSAY_OUTPUT && !checkpoint->config.tied)
        return assay_fail(err,
                          "the tensor lm_head.weight is missing, and the embeddings are not tied");
    if (last->role == ASSAY_OUTPUT && first->role == ASSAY_TOKEN_EMBD && checkpoint->config.tied &&
        same_bytes(&checkpoint->weights, first->stored, last->stored))
        checkpoint->count--;
    return 0;
}

/* Checks that the mappings from `first` on are experts 0, 1, 2, ... of one stack, all alike. */
static int check_stack(const struct checkpoint *checkpoint, size_t first, const char *name,
                       struct assay_error *err)
{
    const struct mapping *a = &checkpoint->mappings[first];
    for (size_t e = 0; e < checkpoint->config.shape.experts; e++) {
        const struct mapping *b = a + e;
        if (first + e >= checkpoint->count || b->layer != a->layer || b->role != a->role ||
            b->expert != (long)e)
            return assay_fail(err, "expert %zu of %s is missing", e, name);
        if (b->stored->type != a->stored->type ||
            memcmp(b->stored->shape, a->stored->shape, sizeof a->stored->shape) != 0)
            return assay_fail(err, "%s differs in shape or type from expert 0", b->stored->name);
    }
    return 0;
}

static int add_tensors(struct assay_source *source, struct assay_error *err)
{
    const struct checkpoint *checkpoint = source->state;
    for (size_t i = 0; i < checkpoint->count; i++) {
        const struct mapping *mapping = &checkpoint->mappings[i];
        const struct assay_stored *stored = mapping->stored;
        struct assay_tensor tensor = {.type = stored->type, .dims = stored->dims, .origin = i};
        assay_role_tensor_name(tensor.name, mapping->role, mapping->layer, mapping->bias);
        for (size_t d = 0; d < stored->dims; d++)
            tensor.ne[d] =
                stored->shape[mapping->transform == ASSAY_TRANSPOSED ? d : stored->dims - 1 - d];
        tensor.ne[1] /= mapping->transform == ASSAY_GATE_THEN_UP ? 2 : 1;
        if (mapping->expert >= 0) {
            if (check_stack(checkpoint, i, tensor.name, err) != 0)
                return assay_fail_in(err, source->name);
            tensor.ne[tensor.dims++] = checkpoint->config.shape.experts;
            i += checkpoint->config.shape.experts - 1;
        }
        tensor.rows = stored->dims > 1 ? tensor.ne[1] : 1;
        if (!assay_is_quantizable(&tensor))
            tensor.type = &assay_types[ASSAY_F32];
        if (assay_source_add(source, &tensor, err) != 0)
            return -1;
    }
    struct assay_tensor divisors = {.name = "rope_freqs.weight",
                                    .type = &assay_types[ASSAY_F32],
                                    .dims = 1,
                                    .ne = {checkpoint->config.shape.rope.dims / 2},
                                    .origin = checkpoint->count};
    return checkpoint->config.has_rope_divisors ? assay_source_add(source, &divisors, err) : 0;
}

/* Rows of the result are columns of what is stored. Each stored row is read once, in part. */
static int read_transposed(const struct checkpoint *checkpoint, const struct assay_stored *stored,
                           char *out, size_t first_row, size_t rows, struct assay_error *err)
{
    size_t size = stored->type->block_bytes, cols = stored->shape[0];
    char *column = assay_alloc(rows, size, err);
    int status = column ? 0 : -1;
    for (size_t c = 0; c < cols && status == 0; c++) {
        status =
            assay_safetensors_read(&checkpoint->weights, stored, column,
                                   (c * stored->shape[1] + first_row) * size, rows * size, err);
        for (size_t r = 0; r < rows; r++)
            if (size == 4) /* a constant size becomes one move */
                memcpy(out + (r * cols + c) * 4, column + r * 4, 4);
            else
                memcpy(out + (r * cols + c) * 2, column + r * 2, 2);
    }
    free(column);
    return status;
}

/* An item is a row of a weight, or one value of a bias. */
static int read_interleaved(const struct checkpoint *checkpoint, const struct assay_stored *stored,
                            char *out, size_t first, size_t count, struct assay_error *err)
{
    size_t head = checkpoint->config.shape.head_size, size = stored->bytes / stored->shape[0];
    for (size_t i = first; i < first + count; i++, out += size) {
        size_t from = i / head * head + i % head / 2 + i % 2 * (head / 2);
        if (assay_safetensors_read(&checkpoint->weights, stored, out, from * size, size, err) != 0)
            return -1;
    }
    return 0;
}

/* For a stack whose experts do not lie end to end. */
static int read_experts(const struct checkpoint *checkpoint, const struct assay_tensor *tensor,
                        char *out, size_t first_row, size_t rows, struct assay_error *err)
{
    const struct mapping *mapping = &checkpoint->mappings[tensor->origin];
    size_t each = tensor->ne[1], row_bytes = tensor->cols * mapping->stored->type->block_bytes;
    for (size_t row = first_row, count; row < first_row + rows;
         row += count, out += count * row_bytes) {
        size_t expert = row / each, at = row % each;
        count = assay_min(each - at, first_row + rows - row);
        if (mapping->transform == ASSAY_GATE_THEN_UP)
            at += (2 * expert + (mapping->role == ASSAY_FFN_UP_EXPERTS)) * each;
        if (assay_safetensors_read(&checkpoint->weights,
                                   mapping[mapping->expert < 0 ? 0 : expert].stored, out,
                                   at * row_bytes, count * row_bytes, err) != 0)
            return -1;
    }
    return 0;
}

/* In the checkpoint's own precision. */
static int read_mapped(const struct checkpoint *checkpoint, const struct assay_tensor *tensor,
                       void *out, size_t first_row, size_t rows, struct assay_error *err)
{
    const struct mapping *mapping = &checkpoint->mappings[tensor->origin];
    const struct assay_stored *stored = mapping->stored;
    size_t row_bytes = tensor->cols * stored->type->block_bytes;
    if (mapping->expert >= 0 || mapping->transform == ASSAY_GATE_THEN_UP)
        return read_experts(checkpoint, tensor, out, first_row, rows, err);
    if (mapping->transform == ASSAY_TRANSPOSED)
        return read_transposed(checkpoint, stored, out, first_row, rows, err);
    if (mapping->transform == ASSAY_INTERLEAVED)
        return read_interleaved(checkpoint, stored, out, first_row,
                                stored->dims == 1 ? tensor->cols : rows, err);
    return assay_safetensors_read(&checkpoint->weights, stored, out, first_row * row_bytes,
                                  rows * row_bytes, err);
}

static int read_rows(const struct assay_source *source, const struct assay_tensor *tensor,
                     void *out, size_t first_row, size_t rows, struct assay_error *err)
{
    const struct checkpoint *checkpoint = source->state;
    if (tensor->origin == checkpoint->count) {
        memcpy(out, checkpoint->config.rope_divisors, tensor->bytes);
        return 0;
    }
    const struct assay_type *type = checkpoint->mappings[tensor->origin].stored->type;
    if (type == tensor->type)
        return read_mapped(checkpoint, tensor, out, first_row, rows, err);
    void *narrow = assay_alloc(rows * tensor->cols, type->block_bytes, err);
    int status = narrow ? read_mapped(checkpoint, tensor, narrow, first_row, rows, err) : -1;
    if (status == 0)
        type->decode(out, narrow, rows * tensor->cols);
    free(narrow);
    return status;
}

static void release(void *state)
{
    struct checkpoint *checkpoint = state;
    free(checkpoint->mappings);
    assay_safetensors_close(&checkpoint->weights);
}

static int fill(struct assay_source *source, const char *folder, struct assay_error *err)
{
    struct checkpoint *checkpoint = source->state;
    if (assay_safetensors_open(&checkpoint->weights, folder, err) != 0)
        return -1;
    for (size_t i = 0; i < checkpoint->weights.file_count; i++) {
        assay_source_add_file(source, checkpoint->weights.files[i].path);
        source->file_bytes += checkpoint->weights.files[i].size;
    }
    if (map_all(checkpoint, err) != 0 || settle_head(checkpoint, err) != 0)
        return assay_fail_in(err, source->name);
    return add_tensors(source, err);
}

struct assay_source *assay_convert_tensors(const char *name, const char *folder,
                                           const struct assay_config *config,
                                           struct assay_error *err)
{
    struct assay_source *source = assay_source_create(name, sizeof(struct checkpoint), err);
    if (!source)
        return NULL;
    ((struct checkpoint *)source->state)->config = *config;
    source->read = read_rows;
    source->release = release;
    if (fill(source, folder, err) == 0)
        return source;
    assay_source_close(source);
    return NULL;
}
