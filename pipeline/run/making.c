/* The calibration that the files share, and then each file. */
#include "base/blob.h"
#include "base/progress.h"
#include "pipeline/calibration.h"
#include "pipeline/run/running.h"
#include "quantize/calibrate.h"
#include "quantize/imatrix_file.h"

static bool recall_text(struct assay_running *run)
{
    struct assay_batch *batch = &run->batch;
    struct assay_buffer bytes = {0};
    struct assay_error ignored;
    json_t *record = assay_folder_recall(&run->folder, "own-text", &run->calibration);
    const size_t count = assay_json_size(record, "chunks", 1 << 20), context = batch->order.context;
    bool sound = count && assay_blob_read(&bytes, json_object_get(record, "tokens"),
                                          count * context * sizeof(int32_t), &ignored) == 0;
    json_decref(record);
    for (size_t i = 0; sound && i < count * context; i++)
        sound = ((const uint32_t *)bytes.data)[i] < batch->model->shape.vocabulary;
    if (sound)
        batch->chunks = assay_chunks_of((int32_t *)bytes.data, count, context, -1);
    else
        assay_buffer_free(&bytes);
    return sound;
}

static int get_text(struct assay_running *run, struct assay_error *err)
{
    const struct assay_chunks *chunks = &run->batch.chunks;
    if (chunks->tokens || recall_text(run))
        return 0;
    if (assay_calibration_sample(&run->batch, err) != 0)
        return -1;
    json_t *record = json_pack(
        "{sI so}", "chunks", (json_int_t)chunks->count, "tokens",
        assay_blob_json(chunks->tokens, chunks->count * chunks->context * sizeof *chunks->tokens));
    const int status =
        assay_folder_remember(&run->folder, "own-text", &run->calibration, record, err);
    json_decref(record);
    return status;
}

static int publish_imatrix(struct assay_running *run, const struct assay_imatrix *imatrix,
                           const char *path, struct assay_error *err)
{
    if (assay_folder_claim(&run->folder, ASSAY_IMATRIX_NAME, err) != 0 ||
        assay_imatrix_write(imatrix, path, true, err) != 0)
        return -1;
    run->imatrix = json_object();
    if (assay_folder_add_part(run->imatrix, &run->folder, ASSAY_IMATRIX_NAME, err) != 0)
        return -1;
    return assay_folder_remember(&run->folder, ASSAY_IMATRIX_NAME, &run->calibration, run->imatrix,
                                 err);
}

/* The fast effort encodes by it. For the others it is only published. */
static int get_imatrix(struct assay_running *run, struct assay_error *err)
{
    struct assay_batch *batch = &run->batch;
    const bool is_used = batch->model && batch->order.wishes.effort == ASSAY_FAST;
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/" ASSAY_IMATRIX_NAME, run->folder.path) != 0)
        return -1;
    if (run->imatrix && is_used)
        assay_imatrix_free(&batch->imatrix);
    if (run->imatrix || run->job->stage == ASSAY_MAKE)
        return run->imatrix && is_used ? assay_imatrix_read(&batch->imatrix, path, err) : 0;
    if (!batch->model)
        return publish_imatrix(run, batch->order.wishes.imatrix, path, err);
    struct assay_imatrix spare = {0}, *imatrix = is_used ? &batch->imatrix : &spare;
    assay_imatrix_add_dataset(&spare, assay_string_of(batch->order.calibration_text));
    const int status =
        assay_calibrate(imatrix, batch->model, &batch->chunks, batch->order.backend, err) != 0
            ? -1
            : publish_imatrix(run, imatrix, path, err);
    assay_imatrix_free(&spare);
    return status;
}

/* The share of the weights that each type holds, the largest first. */
static json_t *types_json(const struct assay_source *content)
{
    uint64_t weights[ASSAY_TYPE_LIMIT] = {0};
    json_t *shares = json_object();
    for (const struct assay_tensor *t = content->tensors;
         t < content->tensors + content->tensor_count; t++)
        weights[t->type->id] += t->rows * t->cols;
    for (size_t most = 0;; weights[most] = 0) {
        for (size_t id = 0; id < ASSAY_TYPE_LIMIT; id++)
            most = weights[id] > weights[most] ? id : most;
        if (!weights[most])
            return shares;
        assay_result_set_real(shares, assay_types[most].name,
                              (double)weights[most] / (double)assay_source_weights(content));
    }
}

/* Its record lists the recipe after the file's own parts. */
static int make(struct assay_running *run, struct assay_item *item, struct assay_error *err)
{
    struct assay_product *product = item->product;
    assay_warn_of_plan(&product->plan);
    if (assay_item_places(run, item, true, err) != 0 ||
        assay_product_write(product, &run->batch.order, err) != 0)
        return -1;
    json_t *about = json_pack("{so}", "types", types_json(product->content)),
           *record = json_pack("{so}", "about", about);
    int status = record ? 0 : assay_fail_machine(err, "out of memory");
    if (record)
        assay_describe_product(about, product);
    for (size_t i = 0; i <= product->parts.count && status == 0; i++)
        status = assay_folder_add_part(record, &run->folder,
                                       assay_base_name(i < product->parts.count
                                                           ? product->parts.items[i].path
                                                           : product->recipe_path.data),
                                       err);
    if (status == 0 &&
        assay_folder_remember(&run->folder, item->name, &item->making, record, err) == 0)
        item->made = json_incref(record);
    json_decref(record);
    if (item->made)
        assay_draft_discard(product->draft);
    return item->made ? 0 : -1;
}

int assay_run_make(struct assay_running *run, struct assay_error *err)
{
    struct assay_batch *batch = &run->batch;
    const bool prepares = run->job->stage == ASSAY_PREPARE;
    bool any = false;
    for (const struct assay_item *item = run->items; item < run->items + batch->count; item++) {
        any |= assay_is_unmade(item);
        if (item->reused && !prepares)
            assay_note("%s is already made%s", item->name, item->measured ? " and measured" : "");
    }
    if (batch->order.wishes.imatrix && (any || !run->imatrix) &&
        ((batch->model && get_text(run, err) != 0) || get_imatrix(run, err) != 0))
        return -1;
    if (prepares) /* which leaves the sensitivities in the cache */
        return assay_has_sizes(batch) ? assay_calibration_choose(batch, err) : 0;
    if (any && batch->model &&
        (assay_calibration_choose(batch, err) != 0 || assay_calibration_encode(batch, err) != 0))
        return -1;
    for (struct assay_item *item = run->items; item < run->items + batch->count; item++)
        if (assay_is_unmade(item) && make(run, item, err) != 0)
            item->failure = *err;
    return 0;
}
