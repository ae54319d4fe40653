#include "eval/results.h"

#include <math.h>
#include <omp.h>

#include "base/version.h"
#include "eval/statistics.h"
#include "kernels/switches.h"

json_t *assay_result_new(const char *command, const struct assay_backend *backend)
{
    json_t *result = json_pack("{si ss s{ss ss? ss sn sn} s{}}", "schema", 1, "command", command,
                               "build", "version", assay_version, "commit", assay_commit,
                               "compiler", assay_compiler, "device", "driver", "settings");
    if (backend) {
        struct assay_device_facts facts = assay_facts_of(backend);
        assay_result_set_device(result, &facts);
    }
    assay_result_set_count(json_object_get(result, "settings"), "threads",
                           (uint64_t)omp_get_max_threads());
    return result;
}

void assay_result_set_device(json_t *result, const struct assay_device_facts *facts)
{
    json_t *build = json_object_get(result, "build");
    assay_result_set_text(build, "device", facts->device);
    if (facts->driver[0])
        assay_result_set_text(build, "driver", facts->driver);
    assay_result_set_text(json_object_get(result, "settings"), "device", facts->name);
}

void assay_result_set_text(json_t *object, const char *name, const char *text)
{
    json_object_set_new(object, name, assay_json_string(assay_string_of(text)));
}

void assay_result_set_count(json_t *object, const char *name, uint64_t value)
{
    json_object_set_new(object, name, json_integer((json_int_t)value));
}

void assay_result_set_real(json_t *object, const char *name, double value)
{
    json_object_set_new(object, name, assay_json_number(value));
}

json_t *assay_switches_json(unsigned set)
{
    json_t *names = json_array();
    for (unsigned bit = 0; assay_switch_names[bit]; bit++)
        if (set >> bit & 1)
            json_array_append_new(names, json_string(assay_switch_names[bit]));
    return names;
}

void assay_result_set_paths(json_t *object, const struct assay_paths *paths)
{
    json_object_set_new(object, "ubatch",
                        paths->ubatch ? json_integer((json_int_t)paths->ubatch) : json_null());
    json_object_set_new(object, "sequences",
                        paths->ubatch ? json_integer((json_int_t)assay_max(paths->sequences, 1))
                                      : json_null());
    json_object_set_new(object, "off", assay_switches_json(paths->off));
    assay_result_set_text(object, "activations", assay_activations_names[paths->activations]);
}

void assay_result_set_chunks(json_t *result, const char *text, const struct assay_chunks *chunks)
{
    json_t *settings = json_object_get(result, "settings");
    assay_result_set_text(settings, "text", text);
    assay_result_set_count(settings, "ctx", chunks->context);
    assay_result_set_count(settings, "chunks", chunks->count);
}

/* Appends {"index": index} to `array`, and lends it. */
static json_t *add_chunk(json_t *array, size_t index)
{
    json_t *chunk = json_pack("{sI}", "index", (json_int_t)index);
    return json_array_append_new(array, chunk) == 0 ? chunk : NULL;
}

static int set_divergence(json_t *object, const struct assay_score *scores, size_t count)
{
    struct assay_error ignored;
    float *sorted = assay_sorted_klds(scores, count, &ignored);
    if (!sorted)
        return -1;
    struct assay_means means = assay_means(scores, count);
    assay_result_set_real(object, "kld_mean", means.kld);
    assay_result_set_real(object, "kld_se", means.kld_se);
    assay_result_set_real(object, "kld_median", assay_quantile(sorted, count, 0.5));
    assay_result_set_real(object, "kld_p99", assay_quantile(sorted, count, 0.99));
    assay_result_set_real(object, "kld_max", assay_quantile(sorted, count, 1));
    assay_result_set_real(object, "same_top", means.same_top);
    free(sorted);
    return 0;
}

json_t *assay_entry_json(const struct assay_entry *entry, const struct assay_chunks *chunks,
                         bool compared)
{
    const struct assay_source *source = entry->model->source;
    size_t count = chunks->count * chunks->scored;
    struct assay_means means = assay_means(entry->scores, count);
    char kv[ASSAY_KV_NAME];
    json_t *object = json_object(), *array = json_array();
    assay_result_set_text(object, "name", source->name);
    assay_result_set_count(object, "bytes", source->file_bytes);
    assay_result_set_real(object, "bits_per_weight", assay_source_bits(source));
    assay_result_set_text(object, "kv", assay_kv_name(kv, entry->kv));
    assay_result_set_real(object, "ppl", means.ppl);
    assay_result_set_real(object, "ppl_se", means.ppl_se);
    assay_result_set_count(object, "scored_tokens", count);
    bool whole = !compared || set_divergence(object, entry->scores, count) == 0;
    for (size_t index = 0; index < chunks->count; index++) {
        json_t *chunk = add_chunk(array, index);
        means = assay_means(entry->scores + index * chunks->scored, chunks->scored);
        assay_result_set_real(chunk, "ppl", means.ppl);
        if (compared)
            assay_result_set_real(chunk, "kld_mean", means.kld);
    }
    if (json_object_set_new(object, "chunks", array) == 0 && whole)
        return object;
    json_decref(object);
    return NULL;
}

json_t *assay_tensor_json(const struct assay_tensor *tensor)
{
    json_t *shape = json_array();
    for (size_t d = 0; d < tensor->dims; d++)
        json_array_append_new(shape, json_integer((json_int_t)tensor->ne[d]));
    return json_pack("{so ss so sI}", "name", assay_json_string(assay_string_of(tensor->name)),
                     "type", tensor->type->name, "shape", shape, "bytes",
                     (json_int_t)tensor->bytes);
}

int assay_result_merge(json_t *result, json_t *members, struct assay_error *err)
{
    int status =
        json_object_update(result, members) == 0 ? 0 : assay_fail_machine(err, "out of memory");
    json_decref(members);
    return status;
}
