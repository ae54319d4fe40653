/* Fingerprints are made of content and settings. No path enters one, and no device: the work of one
 * serves another. */
#include <inttypes.h>
#include <sys/stat.h>

#include "base/output.h"
#include "base/parallel.h"
#include "base/version.h"
#include "eval/check/baseline.h"
#include "kernels/device.h"
#include "pipeline/run/running.h"

static void add_numbers(struct assay_fingerprint *print, const uint64_t *numbers, size_t count)
{
    assay_fingerprint_add(print, numbers, count * sizeof *numbers);
}

static void add_chunks(struct assay_fingerprint *print, const struct assay_chunks *chunks)
{
    add_numbers(
        print,
        (const uint64_t[]){chunks->context, chunks->first_scored, chunks->lead, chunks->lack}, 4);
    assay_fingerprint_add(print, chunks->tokens,
                          chunks->count * chunks->context * sizeof *chunks->tokens);
}

static int print_model(struct assay_fingerprint *print, const struct assay_model *model,
                       struct assay_error *err)
{
    const struct assay_keys *keys = &model->source->keys;
    struct assay_model_key weights;
    if (assay_model_key_of(&weights, model, err) != 0)
        return -1;
    assay_fingerprint_add_text(print, assay_version);
    assay_fingerprint_add_text(print, assay_commit);
    assay_fingerprint_add(print, &weights, sizeof weights);
    for (const struct assay_key *key = keys->items; key < keys->items + keys->count; key++) {
        assay_fingerprint_add_text(print, key->name);
        assay_fingerprint_add(print, key->bytes.data, key->bytes.size);
    }
    return 0;
}

static void add_calibration(struct assay_fingerprint *print, const struct assay_running *run)
{
    const struct assay_order *order = &run->batch.order;
    const struct assay_imatrix *given = run->job->order.wishes.imatrix;
    for (size_t i = 0; given && i < given->count; i++) {
        const struct assay_importance *entry = &given->entries[i];
        assay_fingerprint_add_text(print, entry->name);
        assay_fingerprint_add(print, entry->sums,
                              entry->matrices * (entry->cols + 1) * sizeof *entry->sums);
    }
    if (run->batch.chunks.tokens)
        add_chunks(print, &run->batch.chunks);
    else if (run->batch.model)
        add_numbers(print,
                    (const uint64_t[]){order->seed, order->calibration_chunks, order->context}, 3);
}

static void add_base(struct assay_fingerprint *print, const struct assay_run_job *job)
{
    char kv[ASSAY_KV_NAME];
    add_chunks(print, job->chunks);
    assay_fingerprint_add_text(print, assay_kv_name(kv, job->base_cache));
    add_numbers(print, (const uint64_t[]){job->paths.ubatch, job->paths.sequences, job->paths.off},
                3);
}

static int print_item(struct assay_item *item, const struct assay_running *run,
                      struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    const struct assay_order *order = &run->batch.order;
    const struct assay_recipe *asked = item->product->asked;
    const bool sees_roundings = asked->budget.name[0] || order->wishes.effort == ASSAY_BEST;
    struct assay_buffer text = {0};
    char kv[ASSAY_KV_NAME], *edits = json_dumps(order->edits, JSON_COMPACT);
    assay_buffer_printf(&text, "%s %d %d %" PRIu64 " %zu %s ", asked->budget.name,
                        (int)order->wishes.effort, sees_roundings ? (int)order->activations : -1,
                        order->split.most_bytes, order->split.most_tensors, edits ? edits : "");
    free(edits);
    assay_recipe_print(&text, asked);
    item->making = run->calibration;
    assay_fingerprint_add(&item->making, text.data, text.size);

    item->measuring = run->base;
    for (size_t i = 0; i < job->cache_count; i++)
        assay_fingerprint_add_text(&item->measuring, assay_kv_name(kv, job->caches[i]));
    add_numbers(&item->measuring,
                (const uint64_t[]){job->imitation, assay_min(job->baseline, job->chunks->count)},
                2);
    const int status = assay_buffer_check(&text, err);
    assay_buffer_free(&text);
    return status;
}

static int list_item(struct assay_running *run, size_t index, struct assay_error *err)
{
    struct assay_item *item = &run->items[index];
    item->product = &run->batch.products[index];
    item->wanted = run->job->stage != ASSAY_MAKE || index == run->job->file;
    const char *recipe = assay_base_name(item->product->recipe_path.data);
    snprintf(item->name, sizeof item->name, "%.*s", (int)(strlen(recipe) - strlen(".recipe")),
             recipe);
    snprintf(item->draft_name, sizeof item->draft_name, "%s.draft", item->name);
    snprintf(item->measured_name, sizeof item->measured_name, "%s.measured", item->name);
    if (print_item(item, run, err) != 0)
        return -1;
    item->product->draft_place =
        (struct assay_draft_place){run->folder.state, item->draft_name, item->making};
    return run->job->stage == ASSAY_MAKE && item->wanted
               ? assay_folder_lock(&run->folder, item->name, false, err)
               : 0;
}

/* A measurement is of the bytes that it met. It is made again if it failed, or to check another
 * GPU. */
static bool still_holds(const json_t *measured, const struct assay_item *item,
                        const struct assay_run_job *job)
{
    const struct assay_backend *backend = job->order.backend;
    const char *device = assay_json_text(json_object_get(measured, "build"), "device", "");
    if (!json_equal(json_object_get(measured, "parts"), json_object_get(item->made, "parts")) ||
        json_array_size(json_object_get(measured, "files")) != job->cache_count)
        return false;
    return job->stage == ASSAY_REPORT ||
           (!json_object_get(measured, "failure") &&
            (assay_is_cpu(backend) || strcmp(device, backend->device) == 0));
}

static int recall_item(void *context, size_t index, void *scratch, struct assay_error *err)
{
    (void)scratch;
    (void)err;
    const struct assay_running *run = context;
    struct assay_item *item = &run->items[index];
    json_t *made =
        item->wanted ? assay_folder_recall(&run->folder, item->name, &item->making) : NULL;
    item->reused = assay_folder_has_parts(&run->folder, made);
    item->made = item->reused ? json_incref(made) : NULL;
    json_decref(made);
    json_t *measured =
        item->made ? assay_folder_recall(&run->folder, item->measured_name, &item->measuring)
                   : NULL;
    item->measured =
        measured && still_holds(measured, item, run->job) ? json_incref(measured) : NULL;
    json_decref(measured);
    item->product->skipped = !assay_is_unmade(item);
    return 0;
}

int assay_item_places(const struct assay_running *run, const struct assay_item *item, bool claim,
                      struct assay_error *err)
{
    const struct assay_parts *parts = &item->product->parts;
    for (size_t i = 0; i <= parts->count; i++) {
        const char *path =
            i < parts->count ? parts->items[i].path : item->product->recipe_path.data;
        if ((claim ? assay_folder_claim : assay_folder_check)(&run->folder, assay_base_name(path),
                                                              err) != 0)
            return -1;
    }
    return 0;
}

static int check_name(const struct assay_running *run, const char *name, struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/%s", run->folder.path, name) != 0 ||
        assay_source_protect(run->job->model->source, path, err) != 0)
        return -1;
    return assay_folder_check(&run->folder, name, err);
}

/* The drafts are all there at once, and each goes when its file is whole. */
static int check_room(const struct assay_running *run, struct assay_error *err)
{
    const bool drafted = run->batch.order.wishes.effort > ASSAY_FAST;
    uint64_t total = 0, largest = 0;
    for (const struct assay_item *item = run->items; item < run->items + run->job->file_count;
         item++) {
        const struct assay_budget *budget = &item->product->asked->budget;
        char path[PATH_MAX];
        struct stat draft = {0};
        if (!assay_is_unmade(item))
            continue;
        if (drafted && assay_path(path, err, "%s/%s", run->folder.state, item->draft_name) == 0)
            stat(path, &draft);
        const uint64_t bytes = assay_max(
            assay_max(item->product->parts.bytes, budget->bytes),
            (uint64_t)(budget->bits / 8 * (double)assay_source_weights(run->batch.source)));
        total += bytes - assay_min(bytes, 512 * (uint64_t)draft.st_blocks);
        largest = assay_max(largest, bytes);
    }
    return assay_require_room(run->folder.path, total + (drafted ? largest : 0), err);
}

/* An imatrix that was given may be the folder's own, from an earlier run. */
static int find_imatrix(struct assay_running *run, struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/" ASSAY_IMATRIX_NAME, run->folder.path) != 0)
        return -1;
    if (run->job->order.wishes.imatrix &&
        assay_source_protect(run->job->model->source, path, err) != 0) {
        run->imatrix = json_object();
        return assay_folder_add_part(run->imatrix, &run->folder, ASSAY_IMATRIX_NAME, err);
    }
    json_t *record = assay_folder_recall(&run->folder, ASSAY_IMATRIX_NAME, &run->calibration);
    run->imatrix = assay_folder_has_parts(&run->folder, record) ? json_incref(record) : NULL;
    json_decref(record);
    return check_name(run, ASSAY_IMATRIX_NAME, err);
}

int assay_run_survey(struct assay_running *run, struct assay_error *err)
{
    const struct assay_run_job *job = run->job;
    for (const char *const *name = assay_report_names; *name; name++)
        if (check_name(run, *name, err) != 0)
            return -1;
    if (print_model(&run->calibration, job->model, err) != 0)
        return -1;
    run->base = run->calibration;
    add_calibration(&run->calibration, run);
    add_base(&run->base, job);
    for (size_t i = 0; i < job->file_count; i++)
        if (list_item(run, i, err) != 0 || assay_item_places(run, &run->items[i], false, err) != 0)
            return -1;
    if ((run->batch.order.wishes.imatrix && find_imatrix(run, err) != 0) ||
        assay_parallel(recall_item, run, job->file_count, 0, err) != 0)
        return -1;
    return job->stage == ASSAY_REPORT ? 0 : check_room(run, err);
}
