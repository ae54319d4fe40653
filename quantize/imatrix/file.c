#include "quantize/imatrix/file.h"

#include <stdio.h>
#include <string.h>

#include "gguf/reader.h"
#include "gguf/writer.h"

enum {
    MAX_ENTRIES = 16384,
    /* The legacy format counts chunks and does not give their size. This is llama-imatrix's. */
    LEGACY_CHUNK = 512,
};

static const char sums_suffix[] = ".in_sum2", counts_suffix[] = ".counts";

static int read_entry(struct assay_imatrix *imatrix, const struct assay_source *file,
                      const struct assay_tensor *sums, struct assay_error *err)
{
    struct assay_importance entry = {.cols = sums->cols, .matrices = sums->rows};
    char name[2 * ASSAY_NAME_BYTES];
    memcpy(entry.name, sums->name, strlen(sums->name) - strlen(sums_suffix));
    snprintf(name, sizeof name, "%s%s", entry.name, counts_suffix);
    const struct assay_tensor *counts = assay_source_find(file, name);
    if (!counts || counts->rows * counts->cols != entry.matrices)
        return assay_fail(err, "%s is missing or has the wrong size", name);
    entry.sums = assay_alloc(entry.matrices * (entry.cols + 1), sizeof(float), err);
    if (!entry.sums)
        return -1;
    entry.counts = entry.sums + entry.matrices * entry.cols;
    int status = -1;
    if (assay_source_floats(file, sums, entry.sums, 0, sums->rows, err) == 0 &&
        assay_source_floats(file, counts, entry.counts, 0, counts->rows, err) == 0)
        status = assay_imatrix_add(imatrix, &entry, err);
    free(entry.sums);
    return status;
}

static size_t count_in(const struct assay_source *file, const char *name)
{
    double value = assay_keys_number(&file->keys, name, 0);
    return value >= 0 && value <= UINT32_MAX ? (size_t)value : 0;
}

static int read_entries(struct assay_imatrix *imatrix, const struct assay_source *file,
                        struct assay_error *err)
{
    const struct assay_key *datasets = assay_keys_find(&file->keys, "imatrix.datasets");
    if (!datasets || datasets->type != ASSAY_VALUE_STRING || file->tensor_count == 0 ||
        file->tensor_count > 2 * MAX_ENTRIES)
        return assay_fail(err, "a GGUF file, but not an imatrix");
    for (size_t i = 0, cursor = 0; i < datasets->count; i++)
        assay_imatrix_add_dataset(imatrix, assay_key_next_string(datasets, &cursor));
    for (size_t i = 0; i < file->tensor_count; i++)
        if (assay_ends_with(file->tensors[i].name, sums_suffix) &&
            read_entry(imatrix, file, &file->tensors[i], err) != 0)
            return -1;
    imatrix->chunk_count += count_in(file, "imatrix.chunk_count");
    imatrix->chunk_size = assay_max(imatrix->chunk_size, count_in(file, "imatrix.chunk_size"));
    return 0;
}

static int read_gguf(struct assay_imatrix *imatrix, const char *path, struct assay_error *err)
{
    struct assay_source *file = assay_gguf_open(path, err);
    if (!file)
        return -1;
    const int status = read_entries(imatrix, file, err);
    assay_source_close(file);
    return status != 0 ? assay_fail_in(err, path) : 0;
}

struct legacy {
    const struct assay_input *file;
    uint64_t at;
    bool damaged;
};

static bool take(struct legacy *in, void *out, size_t size)
{
    struct assay_error ignored;
    in->damaged = in->damaged || assay_input_read(in->file, out, in->at, size, &ignored) != 0;
    in->at += size;
    return !in->damaged;
}

/* An integer from `least` to `most`, or else 0. */
static size_t take_count(struct legacy *in, size_t least, size_t most)
{
    int32_t value = -1;
    take(in, &value, sizeof value);
    in->damaged = in->damaged || value < (int32_t)least || (size_t)value > most;
    return in->damaged ? 0 : (size_t)value;
}

static int read_legacy_entry(struct assay_imatrix *imatrix, struct legacy *in,
                             struct assay_error *err)
{
    struct assay_importance entry = {.matrices = 1};
    take(in, entry.name, take_count(in, 1, sizeof entry.name - 1));
    float tokens = (float)assay_max(take_count(in, 0, INT32_MAX), 1) * LEGACY_CHUNK;
    entry.cols = take_count(in, 1, in->file->size / sizeof(float));
    entry.sums = assay_alloc(entry.cols, sizeof(float), err);
    entry.counts = &tokens;
    if (!entry.sums)
        return -1;
    int status = 0;
    if (take(in, entry.sums, entry.cols * sizeof(float))) {
        for (size_t i = 0; i < entry.cols; i++)
            entry.sums[i] *= LEGACY_CHUNK;
        status = assay_imatrix_add(imatrix, &entry, err);
    }
    free(entry.sums);
    return status;
}

static int read_legacy(struct assay_imatrix *imatrix, const struct assay_input *file,
                       struct assay_error *err)
{
    struct legacy in = {.file = file};
    for (size_t left = take_count(&in, 1, MAX_ENTRIES); left > 0 && !in.damaged; left--)
        if (read_legacy_entry(imatrix, &in, err) != 0)
            return assay_fail_in(err, file->path);
    struct assay_string dataset = assay_string_of(file->path);
    char name[PATH_MAX];
    if (!in.damaged && in.at < file->size) {
        imatrix->chunk_count += take_count(&in, 0, INT32_MAX);
        dataset = (struct assay_string){name, take_count(&in, 0, sizeof name)};
        take(&in, name, dataset.size);
    }
    if (in.damaged)
        return assay_fail(err, "%s: not an imatrix, or a truncated one", file->path);
    assay_imatrix_add_dataset(imatrix, dataset);
    imatrix->chunk_size = assay_max(imatrix->chunk_size, LEGACY_CHUNK);
    return 0;
}

static int read_either(struct assay_imatrix *imatrix, const char *path, struct assay_error *err)
{
    struct assay_input file = {0};
    char magic[4];
    int status = -1;
    if (assay_input_open(&file, path, err) != 0 ||
        assay_input_read(&file, magic, 0, sizeof magic, err) != 0)
        goto done;
    if (memcmp(magic, "GGUF", 4) == 0)
        status = read_gguf(imatrix, path, err);
    else
        status = read_legacy(imatrix, &file, err);
done:
    assay_input_close(&file);
    return status;
}

int assay_imatrix_read(struct assay_imatrix *imatrix, const char *path, struct assay_error *err)
{
    if (!imatrix->count)
        return read_either(imatrix, path, err);
    struct assay_imatrix other = {0};
    int status = read_either(&other, path, err);
    if (status == 0 && assay_imatrix_merge(imatrix, &other, err) != 0)
        status = assay_fail_in(err, path);
    assay_imatrix_free(&other);
    return status;
}

/* Tensor 2n holds the sums of entry n, and tensor 2n + 1 its counts. */
static int read_rows(const struct assay_source *source, const struct assay_tensor *tensor,
                     void *out, size_t first_row, size_t rows, struct assay_error *err)
{
    (void)err;
    const struct assay_importance *entry =
        &((const struct assay_imatrix *)source->state)->entries[tensor->origin / 2];
    memcpy(out, (tensor->origin % 2 ? entry->counts : entry->sums) + first_row * tensor->cols,
           rows * tensor->row_bytes);
    return 0;
}

static int describe(struct assay_source *source, const struct assay_imatrix *imatrix,
                    struct assay_error *err)
{
    *(struct assay_imatrix *)source->state = *imatrix;
    source->read = read_rows;
    assay_keys_set_text(&source->keys, "general.type", "imatrix");
    assay_keys_set_strings(&source->keys, "imatrix.datasets", NULL, 0);
    if (imatrix->datasets.count)
        assay_keys_set(&source->keys, &imatrix->datasets);
    assay_keys_set_u32(&source->keys, "imatrix.chunk_count", imatrix->chunk_count);
    assay_keys_set_u32(&source->keys, "imatrix.chunk_size", imatrix->chunk_size);
    for (size_t i = 0; i < 2 * imatrix->count; i++) {
        const struct assay_importance *entry = &imatrix->entries[i / 2];
        struct assay_tensor tensor = {.type = &assay_types[ASSAY_F32],
                                      .dims = entry->matrices > 1 ? 2 : 1,
                                      .ne = {i % 2 ? 1 : entry->cols, entry->matrices},
                                      .origin = i};
        if (snprintf(tensor.name, sizeof tensor.name, "%s%s", entry->name,
                     i % 2 ? counts_suffix : sums_suffix) >= (int)sizeof tensor.name)
            return assay_fail(err, "the name %s is too long for an imatrix", entry->name);
        if (assay_source_add(source, &tensor, err) != 0)
            return -1;
    }
    return assay_source_seal(source, err);
}

int assay_imatrix_write(const struct assay_imatrix *imatrix, const char *path, bool replace,
                        struct assay_error *err)
{
    struct assay_source *source = assay_source_create(path, sizeof *imatrix, err);
    if (!source)
        return -1;
    int status = describe(source, imatrix, err);
    if (status == 0)
        status = assay_gguf_write(source, path, replace, err);
    assay_source_close(source);
    return status;
}
