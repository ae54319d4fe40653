#include "gguf/parts.h"

#include <string.h>

#include "gguf/reader.h"

static void append_number(struct assay_buffer *out, uint64_t value, size_t size)
{
    assay_buffer_append(out, &value, size);
}

/* Returns how many there were. */
static size_t append_keys(struct assay_buffer *out, const struct assay_keys *keys)
{
    size_t count = 0;
    for (size_t i = 0; i < keys->count; i++) {
        const struct assay_key *key = &keys->items[i];
        if (strcmp(key->name, "general.alignment") == 0)
            continue;
        assay_append_gguf_string(out, assay_string_of(key->name));
        if (key->is_array)
            append_number(out, ASSAY_VALUE_ARRAY, 4);
        append_number(out, key->type, 4);
        if (key->is_array)
            append_number(out, key->count, 8);
        assay_buffer_append(out, key->bytes.data, key->bytes.size);
        count++;
    }
    return count;
}

static size_t entry_bytes(const struct assay_tensor *tensor)
{
    return 8 + strlen(tensor->name) + 4 + 8 * tensor->dims + 4 + 8;
}

/* Builds the header of part `index` of `count`, and sets its size. A whole file has a `count`
 * of 0. */
static void make_header(struct assay_file_part *part, const struct assay_source *source,
                        size_t index, size_t count)
{
    struct assay_buffer *header = &part->header;
    struct assay_keys split = {0};
    if (count) {
        assay_keys_set_scalar(&split, "split.no", ASSAY_VALUE_U16, &(uint16_t){(uint16_t)index});
        assay_keys_set_scalar(&split, "split.count", ASSAY_VALUE_U16, &(uint16_t){(uint16_t)count});
        assay_keys_set_scalar(&split, "split.tensors.count", ASSAY_VALUE_I32,
                              &(int32_t){(int32_t)source->tensor_count});
    }
    header->size = 0;
    assay_buffer_puts(header, "GGUF");
    append_number(header, 3, 4);
    append_number(header, part->count, 8);
    append_number(header, 0, 8);
    uint64_t keys = 0, offset = 0;
    if (index == 0)
        keys += append_keys(header, &source->keys);
    keys += append_keys(header, &split);
    header->failed |= split.failed;
    assay_keys_free(&split);
    if (!header->failed)
        memcpy(header->data + 16, &keys, sizeof keys);

    for (size_t i = part->first; i < part->first + part->count; i++) {
        const struct assay_tensor *tensor = &source->tensors[i];
        assay_append_gguf_string(header, assay_string_of(tensor->name));
        append_number(header, tensor->dims, 4);
        for (size_t d = 0; d < tensor->dims; d++)
            append_number(header, tensor->ne[d], 8);
        append_number(header, tensor->type->id, 4);
        append_number(header, offset, 8);
        offset += assay_round_up(tensor->bytes, ASSAY_GGUF_ALIGNMENT);
    }
    part->bytes = assay_round_up(header->size, ASSAY_GGUF_ALIGNMENT) + offset;
}

/* Gives part `index` as many tensors as fit. The first part may hold none, if its keys leave no
 * room. */
static void fill_part(struct assay_file_part *part, const struct assay_source *source, size_t index,
                      struct assay_split split)
{
    make_header(part, source, index, 1);
    uint64_t header = part->header.size, data = 0;
    while (part->first + part->count < source->tensor_count &&
           (!split.most_tensors || part->count < split.most_tensors)) {
        const struct assay_tensor *tensor = &source->tensors[part->first + part->count];
        header += entry_bytes(tensor);
        data += assay_round_up(tensor->bytes, ASSAY_GGUF_ALIGNMENT);
        if (split.most_bytes &&
            assay_round_up(header, ASSAY_GGUF_ALIGNMENT) + data > split.most_bytes &&
            (part->count || index == 0))
            break;
        part->count++;
    }
}

int assay_parts_lay_out(struct assay_parts *parts, const struct assay_source *source,
                        const char *path, struct assay_split split, struct assay_error *err)
{
    *parts = (struct assay_parts){
        .source = source,
        .name = assay_copy_string(path, err),
        .items = assay_alloc(source->tensor_count + 1, sizeof *parts->items, err)};
    if (!parts->name || !parts->items)
        return -1;
    for (size_t next = 0; next < source->tensor_count || parts->count == 0; parts->count++) {
        parts->items[parts->count].first = next;
        fill_part(&parts->items[parts->count], source, parts->count, split);
        next += parts->items[parts->count].count;
    }
    if (parts->count > UINT16_MAX)
        return assay_fail(err, "%zu parts are more than GGUF can number", parts->count);

    size_t count = parts->count > 1 || split.always ? parts->count : 0;
    struct assay_string prefix = {path, strlen(path) - (assay_ends_with(path, ".gguf") ? 5 : 0)};
    for (size_t index = 0; index < parts->count; index++) {
        struct assay_file_part *part = &parts->items[index];
        char name[PATH_MAX];
        if (count && assay_part_path(name, prefix, index, count, err) != 0)
            return -1;
        make_header(part, source, index, count);
        parts->bytes += part->bytes;
        part->path = assay_copy_string(count ? name : path, err);
        if (!part->path || assay_buffer_check(&part->header, err) != 0)
            return -1;
    }
    return 0;
}

void assay_parts_free(struct assay_parts *parts)
{
    for (size_t i = 0; i < parts->count; i++) {
        assay_buffer_free(&parts->items[i].header);
        free(parts->items[i].path);
    }
    free(parts->items);
    free(parts->name);
    assay_buffer_free(&parts->superseded);
    *parts = (struct assay_parts){0};
}
