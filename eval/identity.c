#include "eval/identity.h"

#include <omp.h>
#include <string.h>
#include <xxhash.h>

#include "base/parallel.h"

enum {
    SLAB_BYTES = 4 << 20
};

struct hashing {
    const struct assay_source *source;
    XXH128_hash_t *hashes; /* of each tensor */
};

static int hash_tensor(void *context, size_t index, void *slab, struct assay_error *err)
{
    const struct hashing *job = context;
    const struct assay_tensor *tensor = &job->source->tensors[index];
    size_t step = assay_ceil_div(SLAB_BYTES, tensor->row_bytes);
    XXH128_hash_t chain[2] = {
        XXH3_128bits_withSeed(tensor->name, strlen(tensor->name), tensor->type->id)};
    for (size_t row = 0; row < tensor->rows; row += step) {
        size_t rows = assay_min(step, tensor->rows - row);
        if (job->source->read(job->source, tensor, slab, row, rows, err) != 0)
            return -1;
        chain[1] = XXH3_128bits(slab, rows * tensor->row_bytes);
        chain[0] = XXH3_128bits(chain, sizeof chain);
    }
    job->hashes[index] = chain[0];
    return 0;
}

/* A sum does not depend on the order of its terms. */
static void add_term(uint64_t sum[2], uint64_t high, uint64_t low)
{
    sum[0] += high;
    sum[1] += low;
}

int assay_weights_identity(struct assay_fingerprint *identity, const struct assay_source *source,
                           struct assay_error *err)
{
    struct hashing job = {source, assay_alloc(source->tensor_count, sizeof *job.hashes, err)};
    size_t longest = 0;
    for (size_t i = 0; i < source->tensor_count; i++)
        longest = assay_max(longest, source->tensors[i].row_bytes);
    if (!job.hashes ||
        assay_parallel(hash_tensor, &job, source->tensor_count, SLAB_BYTES + longest, err) != 0) {
        free(job.hashes);
        return -1;
    }
    uint64_t sum[2] = {0};
    for (size_t i = 0; i < source->tensor_count; i++)
        add_term(sum, job.hashes[i].high64, job.hashes[i].low64);
    free(job.hashes);
    *identity = (struct assay_fingerprint){0};
    assay_fingerprint_add(identity, sum, sizeof sum);
    return 0;
}

bool assay_key_enters_arithmetic(const char *name)
{
    static const char *const others[] = {"general.", "tokenizer.", "quantize.", "split.", "assay."};
    for (size_t i = 0; i < ASSAY_COUNT(others); i++)
        if (assay_starts_with(name, others[i]))
            return strcmp(name, "general.architecture") == 0;
    return true;
}

struct assay_fingerprint assay_model_identity(struct assay_fingerprint weights,
                                              const struct assay_model *model)
{
    const struct assay_keys *keys = &model->source->keys;
    uint64_t sum[2] = {0};
    for (const struct assay_key *key = keys->items; key < keys->items + keys->count; key++) {
        if (!assay_key_enters_arithmetic(key->name))
            continue;
        struct assay_fingerprint own = {.words = {key->type}};
        assay_fingerprint_add_text(&own, key->name);
        assay_fingerprint_add(&own, key->bytes.data, key->bytes.size);
        add_term(sum, own.words[0], own.words[1]);
    }
    assay_fingerprint_add(&weights, sum, sizeof sum);
    return weights;
}

static int identify(struct assay_fingerprint *identity, const struct assay_model *model,
                    struct assay_error *err)
{
    if (assay_weights_identity(identity, model->source, err) != 0)
        return -1;
    *identity = assay_model_identity(*identity, model);
    return 0;
}

int assay_model_hash_of(struct assay_model_hash *hash, const struct assay_model *model,
                        struct assay_error *err)
{
    struct assay_fingerprint identity;
    if (identify(&identity, model, err) != 0)
        return -1;
    memcpy(hash->words, identity.words, sizeof hash->words);
    return 0;
}

static int set_content(json_t *base, const struct assay_model *model, struct assay_error *err)
{
    struct assay_fingerprint identity;
    if (identify(&identity, model, err) != 0)
        return -1;
    json_object_set_new(base, "content", json_string(identity.text));
    return 0;
}

static void *run_content_job(void *context)
{
    struct assay_content_job *job = context;
    omp_set_num_threads(job->threads);
    job->status = identify(&job->identity, job->model, &job->error);
    return NULL;
}

int assay_content_start(struct assay_content_job *job, const struct assay_model *model,
                        struct assay_error *err)
{
    job->model = model;
    job->threads = omp_get_max_threads();
    const int code = pthread_create(&job->thread, NULL, run_content_job, job);
    if (code != 0) {
        job->model = NULL;
        return assay_fail_machine(err, "cannot start a thread: %s", strerror(code));
    }
    return 0;
}

void assay_content_wait(struct assay_content_job *job)
{
    if (job->model)
        pthread_join(job->thread, NULL);
}

int assay_content_take(json_t *base, const struct assay_content_job *job,
                       const struct assay_model *model, struct assay_error *err)
{
    if (!job->model)
        return set_content(base, model, err);
    if (job->status != 0) {
        *err = job->error;
        return -1;
    }
    json_object_set_new(base, "content", json_string(job->identity.text));
    return 0;
}

void assay_fingerprint_add_chunks(struct assay_fingerprint *print,
                                  const struct assay_chunks *chunks)
{
    const uint64_t protocol[] = {chunks->context, chunks->first_scored, chunks->lead, chunks->lack};
    assay_fingerprint_add(print, protocol, sizeof protocol);
    assay_fingerprint_add(print, chunks->tokens,
                          chunks->count * chunks->context * sizeof *chunks->tokens);
    if (chunks->picked)
        assay_fingerprint_add(print, chunks->picked + chunks->starts[0],
                              assay_scored_total(chunks) * sizeof *chunks->picked);
}

void assay_set_identity(json_t *base, const struct assay_chunks *chunks)
{
    struct assay_fingerprint identity = {0};
    if (!assay_json_text(base, "content", NULL))
        return;
    for (const char *const *name = (const char *const[]){"content", "kv", "activations", NULL};
         *name; name++)
        assay_fingerprint_add_text(&identity, assay_json_text(base, *name, NULL));
    if (assay_json_text(base, "engine", NULL))
        assay_fingerprint_add_text(&identity, assay_json_text(base, "engine", NULL));
    assay_fingerprint_add_chunks(&identity, chunks);
    json_object_set_new(base, "identity", json_string(identity.text));
}

bool assay_same_base(const json_t *a, const json_t *b)
{
    const char *member = assay_json_member(a, "identity") && assay_json_member(b, "identity")
                             ? "identity"
                             : "chunks";
    return json_equal(json_object_get(a, member), json_object_get(b, member));
}
