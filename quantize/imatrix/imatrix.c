#include "quantize/imatrix/imatrix.h"

#include <math.h>
#include <string.h>

#include "base/sort.h"
#include "quantize/facts.h"

void assay_imatrix_free(struct assay_imatrix *imatrix)
{
    for (size_t i = 0; i < imatrix->count; i++)
        free(imatrix->entries[i].sums);
    free(imatrix->entries);
    assay_map_free(&imatrix->by_name);
    assay_buffer_free(&imatrix->datasets.bytes);
    *imatrix = (struct assay_imatrix){0};
}

const struct assay_importance *assay_imatrix_find(const struct assay_imatrix *imatrix,
                                                  const char *name)
{
    const int32_t index =
        imatrix->count ? assay_map_find(&imatrix->by_name, assay_string_of(name)) : -1;
    return index < 0 ? NULL : &imatrix->entries[index];
}

static size_t values_in(const struct assay_importance *entry)
{
    return entry->cols * entry->matrices;
}

const struct assay_importance *assay_imatrix_serving(const struct assay_imatrix *imatrix,
                                                     const char *name, size_t values,
                                                     enum assay_relation relation)
{
    struct assay_stand_ins stand_ins;
    assay_list_stand_ins(&stand_ins, name, relation);
    for (size_t i = 0; i < stand_ins.count; i++) {
        const struct assay_importance *entry = assay_imatrix_find(imatrix, stand_ins.names[i]);
        if (entry && (i == 0 || values_in(entry) == values))
            return entry;
    }
    return NULL;
}

static bool all_usable(const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]) || values[i] < 0)
            return false;
    return true;
}

/* The map borrows the entries' names, so it is made anew when they move. */
static int make_room(struct assay_imatrix *imatrix, struct assay_error *err)
{
    if (imatrix->count < imatrix->capacity)
        return 0;
    const size_t capacity = 2 * imatrix->capacity + 64;
    struct assay_map by_name = {0};
    if (assay_map_init(&by_name, capacity, err) != 0)
        return -1;
    struct assay_importance *entries = realloc(imatrix->entries, capacity * sizeof *entries);
    if (!entries) {
        assay_map_free(&by_name);
        return assay_fail_machine(err, "out of memory");
    }
    for (size_t i = 0; i < imatrix->count; i++)
        assay_map_add(&by_name, assay_string_of(entries[i].name), (int32_t)i);
    assay_map_free(&imatrix->by_name);
    imatrix->entries = entries;
    imatrix->capacity = capacity;
    imatrix->by_name = by_name;
    return 0;
}

/* A zeroed entry with the shape of `like`. Its counts follow its sums, in one allocation. */
static struct assay_importance *append_entry(struct assay_imatrix *imatrix,
                                             const struct assay_importance *like,
                                             struct assay_error *err)
{
    if (make_room(imatrix, err) != 0)
        return NULL;
    struct assay_importance *entry = &imatrix->entries[imatrix->count];
    *entry = *like;
    entry->sums = assay_alloc(like->matrices * (like->cols + 1), sizeof(float), err);
    if (!entry->sums)
        return NULL;
    entry->counts = entry->sums + like->matrices * like->cols;
    assay_map_add(&imatrix->by_name, assay_string_of(entry->name), (int32_t)imatrix->count++);
    return entry;
}

/* The legacy format does not tell experts apart, so either side may have one count for them all. */
static int match_experts(struct assay_importance *total, const struct assay_importance *entry,
                         struct assay_error *err)
{
    size_t values = values_in(entry);
    if (entry->matrices <= 1)
        return 0;
    if (total->matrices != 1)
        return assay_fail(err, "%s has %zu experts here but %zu before", entry->name,
                          entry->matrices, total->matrices);
    float *sums = realloc(total->sums, (values + entry->matrices) * sizeof *sums);
    if (!sums)
        return assay_fail_machine(err, "out of memory");
    *total = *entry;
    total->sums = sums;
    total->counts = sums + values;
    for (size_t m = 1; m < total->matrices; m++)
        total->counts[m] = total->counts[0];
    return 0;
}

int assay_imatrix_add(struct assay_imatrix *imatrix, const struct assay_importance *entry,
                      struct assay_error *err)
{
    size_t values = values_in(entry);
    if (!all_usable(entry->sums, values) || !all_usable(entry->counts, entry->matrices))
        return assay_fail(err, "the importances of %s are negative or not finite", entry->name);
    struct assay_importance *total =
        (struct assay_importance *)assay_imatrix_find(imatrix, entry->name);
    if (total && values_in(total) != values)
        return assay_fail(
            err, "%s has %zu importances here but %zu before; they are of different models",
            entry->name, values, values_in(total));
    if (total && total->matrices != entry->matrices && match_experts(total, entry, err) != 0)
        return -1;
    if (!total)
        total = append_entry(imatrix, entry, err);
    if (!total)
        return -1;
    for (size_t i = 0; i < values; i++)
        total->sums[i] += entry->sums[i];
    for (size_t m = 0; m < total->matrices; m++)
        total->counts[m] += entry->counts[m % entry->matrices];
    if (!all_usable(total->sums, values))
        return assay_fail(err, "the importances of %s overflow", entry->name);
    return 0;
}

/* Adds what `from` knows of the input of `like`, if anything, to the entry that has its name. */
static int add_serving(struct assay_imatrix *imatrix, const struct assay_imatrix *from,
                       const struct assay_importance *like, struct assay_error *err)
{
    const struct assay_importance *found =
        assay_imatrix_serving(from, like->name, values_in(like), ASSAY_SAME_INPUT);
    if (!found)
        return 0;
    struct assay_importance entry = *found;
    memcpy(entry.name, like->name, sizeof entry.name);
    return assay_imatrix_add(imatrix, &entry, err);
}

int assay_imatrix_merge(struct assay_imatrix *imatrix, const struct assay_imatrix *other,
                        struct assay_error *err)
{
    const size_t old_count = imatrix->count;
    /* A new entry starts from the first text, before the second is added to any. */
    for (size_t i = 0; i < other->count; i++)
        if (!assay_imatrix_find(imatrix, other->entries[i].name) &&
            add_serving(imatrix, imatrix, &other->entries[i], err) != 0)
            return -1;
    for (size_t i = 0; i < old_count; i++)
        if (!assay_imatrix_find(other, imatrix->entries[i].name) &&
            add_serving(imatrix, other, &imatrix->entries[i], err) != 0)
            return -1;
    for (size_t i = 0; i < other->count; i++)
        if (assay_imatrix_add(imatrix, &other->entries[i], err) != 0)
            return -1;
    for (size_t i = 0, cursor = 0; i < other->datasets.count; i++)
        assay_imatrix_add_dataset(imatrix, assay_key_next_string(&other->datasets, &cursor));
    imatrix->chunk_count += other->chunk_count;
    imatrix->chunk_size = assay_max(imatrix->chunk_size, other->chunk_size);
    return 0;
}

void assay_imatrix_add_dataset(struct assay_imatrix *imatrix, struct assay_string path)
{
    size_t start = path.size;
    while (start > 0 && path.data[start - 1] != '/' && path.data[start - 1] != '\\')
        start--;
    char name[256];
    assay_append_gguf_string(
        &imatrix->datasets.bytes,
        assay_string_of(assay_printable(name, sizeof name, path.data + start, path.size - start)));
    imatrix->datasets.name = "imatrix.datasets";
    imatrix->datasets.type = ASSAY_VALUE_STRING;
    imatrix->datasets.is_array = true;
    imatrix->datasets.count += !imatrix->datasets.bytes.failed;
}

bool assay_importance_weights(float *out, const struct assay_importance *entry, size_t matrix,
                              size_t cols)
{
    const float *sums = entry->sums + matrix * cols;
    double most = 0, lookups = 0;
    for (size_t i = 0; i < cols; i++)
        most = sums[i] > most ? sums[i] : most;
    if (most == 0 || entry->counts[matrix * cols / entry->cols] == 0)
        return false;
    /* The sums of a tied embedding are those of the head. Its look-ups need every column alike. */
    if (assay_is_embedding(entry->name)) {
        assay_sort_floats(memcpy(out, sums, cols * sizeof *out), cols);
        lookups = out[cols / 2];
    }
    /* No column is worthless: the text may merely not have used it. */
    for (size_t i = 0; i < cols; i++)
        out[i] = fmaxf((float)((sums[i] + lookups) / (most + lookups)), 1e-7f);
    return true;
}

size_t assay_importance_seen(const struct assay_importance *entry)
{
    size_t seen = 0;
    for (size_t m = 0; m < entry->matrices; m++)
        seen += entry->counts[m] > 0;
    return seen;
}
