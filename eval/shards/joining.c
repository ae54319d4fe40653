#include "eval/shards/joining.h"

#include "eval/check/sweep.h"
#include "eval/check/verdict.h"
#include "eval/reports/cells.h"
#include "eval/results.h"

json_t *assay_joined(const json_t *parts, const char *name)
{
    json_t *all = json_array();
    for (size_t i = 0; i < json_array_size(parts); i++)
        json_array_extend(all, json_object_get(json_array_get(parts, i), name));
    return all;
}

void assay_set_total(json_t *result, const json_t *parts, const char *name)
{
    const json_t *own = json_object_get(result, name);
    double total = 0;
    for (size_t i = 0; i < json_array_size(parts); i++)
        total += assay_json_real(json_array_get(parts, i), name);
    if (json_is_integer(own) && total >= 0 && total < 0x1p53)
        assay_result_set_count(result, name, (uint64_t)total);
    else if (own)
        assay_result_set_real(result, name, total);
}

void assay_set_largest(json_t *result, const json_t *parts, const char *name)
{
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (assay_json_real(json_array_get(parts, i), name) > assay_json_real(result, name))
            json_object_set(result, name, json_object_get(json_array_get(parts, i), name));
}

/* A shard's own floor may come from only some of the sampled chunks. */
static int set_means(json_t *result, struct assay_error *err)
{
    const json_t *chunks = json_object_get(result, "chunks"), *chunk;
    struct assay_sweep sweep = {.text.count = json_array_size(chunks)};
    sweep.baseline_chunks =
        assay_json_size(json_object_get(result, "settings"), "baseline", sweep.text.count);
    double *floors = assay_alloc(sweep.text.count, sizeof *floors, err), kld = 0, judged = 0;
    size_t index, sampled = 0;
    if (!floors)
        return -1;
    json_array_foreach (chunks, index, chunk) {
        if (assay_is_sampled(&sweep, index))
            floors[sampled++] = assay_json_real(chunk, "floor");
        if (strcmp(text_of(chunk, "judge"), "cpu") == 0) {
            kld += assay_json_real(chunk, "kld_mean");
            judged++;
        }
    }
    if (sweep.baseline_chunks > ASSAY_SHARD_FLOOR_CHUNKS)
        assay_result_set_real(result, "floor", assay_pooled_floor(floors, sampled));
    assay_result_set_real(result, "kld_mean", kld / judged);
    free(floors);
    return 0;
}

static void join_kernels(json_t *kernels, const json_t *parts)
{
    json_t *ran = json_object(), *never = json_object_get(kernels, "never_ran"), *name;
    size_t index;
    for (size_t i = 0; i < json_array_size(parts); i++)
        json_array_foreach (
            json_object_get(json_object_get(json_array_get(parts, i), "kernels"), "ran"), index,
            name)
            json_object_set(ran, assay_json_bytes(name).data, name);
    for (size_t i = json_array_size(never); i-- > 0;)
        if (json_object_get(ran, assay_json_bytes(json_array_get(never, i)).data)) {
            json_array_append(json_object_get(kernels, "ran"), json_array_get(never, i));
            json_array_remove(never, i);
        }
    json_decref(ran);
}

/* The highest peak of each tensor. */
static json_t *joined_headroom(const json_t *parts)
{
    json_t *all = assay_joined(parts, "headroom"), *by_name = json_object(), *kept = json_array(),
           *site;
    const char *name;
    size_t index;
    json_array_foreach (all, index, site) {
        char key[192];
        snprintf(key, sizeof key, "%g %.64s %.64s", assay_json_real(site, "layer"),
                 text_of(site, "op"), text_of(site, "tensor"));
        if (!(assay_json_real(json_object_get(by_name, key), "peak") >=
              assay_json_real(site, "peak")))
            json_object_set_nocheck(by_name, key, site);
    }
    json_object_foreach (by_name, name, site)
        json_array_append(kept, site);
    json_decref(by_name);
    json_decref(all);
    return kept;
}

int assay_join_checks(json_t *result, const json_t *parts, struct assay_error *err)
{
    static const char *const lists[] = {"chunks", "baseline_chunks", "findings", "sweeps"},
                             *const totals[] = {"cached_chunks", "suspects", "cleared",
                                                "processes"};
    for (size_t i = 0; i < ASSAY_COUNT(lists); i++)
        if (json_object_set_new(result, lists[i], assay_joined(parts, lists[i])) != 0)
            return assay_fail_machine(err, "out of memory");
    for (size_t i = 0; i < ASSAY_COUNT(totals); i++)
        assay_set_total(result, parts, totals[i]);
    assay_set_largest(result, parts, "worst_excess");
    join_kernels(json_object_get(result, "kernels"), parts);
    json_object_set_new(result, "headroom", joined_headroom(parts));
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const char *verdict = text_of(json_array_get(parts, i), "verdict");
        if (strcmp(verdict, "pass") != 0 && strcmp(text_of(result, "verdict"), "fail") != 0)
            assay_result_set_text(result, "verdict", verdict);
    }
    return set_means(result, err);
}
