#include "pipeline/calibration.h"

#include "datasets/overlap.h"
#include "pipeline/sizes.h"
#include "quantize/calibrate.h"
#include "quantize/facts.h"
#include "quantize/feedback/draft.h"
#include "quantize/feedback/walk.h"
#include "quantize/own_text.h"
#include "quantize/rescale.h"

enum {
    USUAL_CHUNKS = 128,
    RESCALING_CHUNKS = 16,
};

bool assay_has_sizes(const struct assay_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        if (batch->products[i].asked->budget.name[0] && !batch->products[i].skipped)
            return true;
    return false;
}

/* Whether a file would be refused for want of an imatrix, though the model could make its own. */
static bool should_calibrate(const struct assay_batch *batch)
{
    struct assay_wishes wishes = batch->order.wishes;
    struct assay_error refusal;
    bool lacks = false;
    wishes.imatrix_optional = true;
    wishes.strict = false;
    for (size_t i = 0; i < batch->count && !lacks; i++) {
        struct assay_plan plan;
        wishes.recipe = *batch->products[i].asked;
        lacks = assay_plan_make(&plan, batch->source, &wishes, &refusal) == 0 && plan.lacks_imatrix;
        assay_plan_free(&plan);
    }
    struct assay_model *model = lacks ? assay_model_open(batch->source, &refusal) : NULL;
    lacks = model != NULL;
    free(model);
    return lacks;
}

static int load_text(struct assay_batch *batch, struct assay_error *err)
{
    const struct assay_order *order = &batch->order;
    if (assay_chunks_load(
            &batch->chunks, (struct assay_text_spec){.name = order->calibration_text},
            &batch->source->keys,
            (struct assay_protocol){.context = order->context, .wanted = order->calibration_chunks},
            err) != 0)
        return -1;
    if (!order->calibration_chunks && batch->chunks.count > USUAL_CHUNKS &&
        (order->wishes.effort > ASSAY_FAST || assay_has_sizes(batch))) {
        assay_note("calibrating on the first %d of %zu chunks; --calib-chunks says how many",
                   USUAL_CHUNKS, batch->chunks.count);
        batch->chunks.count = USUAL_CHUNKS;
    }
    double share = 0;
    if (order->test && assay_overlap(&share, order->test, &batch->chunks, err) != 0)
        return -1;
    if (share >= 0.01)
        assay_note("%.0f%% of the text to be measured on is in the calibration text too, which "
                   "will flatter the files",
                   100 * share);
    return 0;
}

int assay_calibration_plan(struct assay_batch *batch, struct assay_error *err)
{
    struct assay_order *order = &batch->order;
    struct assay_wishes *wishes = &order->wishes;
    const bool needs_text =
        wishes->effort > ASSAY_FAST || assay_has_sizes(batch) || order->calibration_chunks;
    if (wishes->imatrix && (needs_text || order->calibration_text))
        return assay_fail(
            err,
            "--imatrix cannot go with --calib, --calib-chunks, a size or an effort above fast, "
            "which all run the model on a text; assay imatrix --merge joins several");
    if (!order->calibration_text && (needs_text || (order->calibrates_unasked && !wishes->imatrix &&
                                                    should_calibrate(batch)))) {
        assay_note("no --calib TEXT was given, so the model samples its own");
        order->calibration_text = ASSAY_OWN_TEXT;
    }
    if (wishes->effort == ASSAY_USUAL)
        wishes->effort = order->calibration_text ? ASSAY_NORMAL : ASSAY_FAST;
    if (!order->calibration_text)
        return 0;
    batch->model = assay_model_open(batch->source, err);
    if (!batch->model)
        return assay_fail(err, "%s; calibrating has to run the model, but --imatrix serves any",
                          err->message);
    if ((wishes->effort > ASSAY_FAST || assay_has_sizes(batch)) && batch->chief &&
        batch->chief->algebra->open(err) != 0)
        return assay_fail_machine(err, "%s; only --effort fast with a mix does without",
                                  err->message);
    assay_imatrix_add_dataset(&batch->imatrix, assay_string_of(order->calibration_text));
    wishes->imatrix = &batch->imatrix;
    wishes->imatrix_to_come = true;
    return strcmp(order->calibration_text, ASSAY_OWN_TEXT) == 0 ? 0 : load_text(batch, err);
}

/* Scratch files go beside the output, where there must be room anyway. */
static int scratch_folder(char folder[PATH_MAX], const struct assay_batch *batch,
                          struct assay_error *err)
{
    const char *path = batch->products[0].parts.items[0].path, *temporary = assay_setting("TMPDIR");
    return batch->order.where
               ? assay_path(folder, err, "%.*s.", (int)(assay_base_name(path) - path), path)
               : assay_path(folder, err, "%s", temporary ? temporary : "/tmp");
}

static bool encodes_any(const struct assay_plan *plan)
{
    for (size_t i = 0; i < plan->source->tensor_count; i++)
        if (assay_plan_encodes(plan, i))
            return true;
    return false;
}

/* A matrix that keeps its type keeps its bytes. */
static int rescale(struct assay_batch *batch, struct assay_error *err)
{
    const struct assay_source *source = batch->source;
    struct assay_imatrix imatrix = {0};
    bool *frozen = assay_alloc(source->tensor_count, sizeof *frozen, err);
    for (size_t p = 0; frozen && p < batch->count; p++) {
        const struct assay_plan *plan = &batch->products[p].plan;
        for (size_t i = encodes_any(plan) ? 0 : source->tensor_count; i < source->tensor_count; i++)
            frozen[i] |= assay_is_quantizable(&source->tensors[i]) &&
                         plan->choices[i].type == source->tensors[i].type;
    }
    const struct assay_chunks some =
        assay_chunks_part(batch->chunks, 0, assay_min(batch->chunks.count, RESCALING_CHUNKS));
    if (frozen && assay_calibrate(&imatrix, batch->model, &some, batch->order.backend, err) == 0)
        batch->rescaled = assay_rescale(batch->model, &imatrix, frozen, err);
    assay_fingerprint_add(&batch->frozen, frozen,
                          frozen ? source->tensor_count * sizeof *frozen : 0);
    assay_imatrix_free(&imatrix);
    free(frozen);
    free(batch->model);
    batch->model = batch->rescaled ? assay_model_open(batch->rescaled, err) : NULL;
    return batch->model ? 0 : -1;
}

static int choose_sizes(struct assay_batch *batch, const char *folder, struct assay_error *err)
{
    struct assay_sensitivity *sensitivities =
        assay_sensitivities(batch->model, &batch->chunks, batch->chief, folder, err);
    int status = sensitivities ? 0 : -1;
    for (size_t i = 0; i < batch->count && status == 0; i++)
        if (batch->products[i].asked->budget.name[0] && !batch->products[i].skipped)
            status = assay_size_product(&batch->products[i], batch, sensitivities, err);
    free(sensitivities);
    return status;
}

static struct assay_source *open_draft(const struct assay_product *product,
                                       const struct assay_batch *batch, const char *folder,
                                       struct assay_error *err)
{
    const struct assay_plan *plan = &product->plan;
    const struct assay_source *weights = batch->model->source;
    struct assay_draft_place place = product->draft_place;
    place.folder = place.name ? place.folder : folder;
    assay_fingerprint_add_text(&place.stamp, batch->frozen.text);
    assay_fingerprint_add(&place.stamp, batch->chunks.tokens,
                          batch->chunks.count * batch->chunks.context * sizeof(int32_t));
    const struct assay_type **types =
        assay_alloc(weights->tensor_count, sizeof(struct assay_type *), err);
    for (size_t i = 0; types && i < weights->tensor_count; i++)
        types[i] = assay_plan_encodes(plan, i) && !assay_is_idle(weights, &weights->tensors[i])
                       ? plan->choices[i].type
                       : NULL;
    struct assay_source *draft = types ? assay_draft_open(weights, types, place, err) : NULL;
    free((void *)types);
    return draft;
}

static int fill_drafts(struct assay_batch *batch, const char *folder, struct assay_error *err)
{
    const struct assay_order *order = &batch->order;
    struct assay_source **drafts = assay_alloc(batch->count, sizeof(struct assay_source *), err);
    size_t count = 0;
    int status = drafts ? 0 : -1;
    for (struct assay_product *product = batch->products;
         product < batch->products + batch->count && status == 0; product++)
        if (encodes_any(&product->plan) && !product->skipped) {
            drafts[count++] = product->draft = open_draft(product, batch, folder, err);
            status = product->draft ? 0 : -1;
        }
    const bool refits = order->wishes.effort == ASSAY_BEST && assay_can_refit(batch->model);
    if (status == 0 && count && !refits)
        status = assay_walk(&(struct assay_making){.model = batch->model,
                                                   .chief = batch->chief,
                                                   .drafts = drafts,
                                                   .draft_count = count},
                            &batch->chunks, err);
    for (size_t i = 0; status == 0 && refits && i < count; i++)
        status = assay_walk_refitting(&(struct assay_making){.model = batch->model,
                                                             .chief = batch->chief,
                                                             .drafts = drafts + i,
                                                             .draft_count = 1},
                                      &batch->chunks, order->activations, err);
    free((void *)drafts);
    return status;
}

int assay_calibration_sample(struct assay_batch *batch, struct assay_error *err)
{
    const struct assay_order *order = &batch->order;
    return batch->chunks.tokens
               ? 0
               : assay_sample_chunks(&batch->chunks, batch->model,
                                     order->calibration_chunks ? order->calibration_chunks
                                                               : USUAL_CHUNKS,
                                     order->context, order->seed, order->backend, err);
}

int assay_calibration_choose(struct assay_batch *batch, struct assay_error *err)
{
    const struct assay_order *order = &batch->order;
    const enum assay_effort effort = order->wishes.effort;
    char folder[PATH_MAX];
    if (!order->where && !assay_has_sizes(batch))
        return 0;
    if (scratch_folder(folder, batch, err) != 0 || assay_calibration_sample(batch, err) != 0 ||
        (effort == ASSAY_FAST && !batch->imatrix.count &&
         assay_calibrate(&batch->imatrix, batch->model, &batch->chunks, order->backend, err) != 0))
        return -1;
    batch->imatrix.chunk_count = batch->chunks.count;
    for (size_t i = 0; i < batch->count; i++)
        batch->products[i].wishes.imatrix_to_come = effort != ASSAY_FAST;
    if (effort == ASSAY_BEST && rescale(batch, err) != 0)
        return -1;
    return assay_has_sizes(batch) ? choose_sizes(batch, folder, err) : 0;
}

int assay_calibration_encode(struct assay_batch *batch, struct assay_error *err)
{
    const struct assay_order *order = &batch->order;
    char folder[PATH_MAX];
    if (order->wishes.effort > ASSAY_FAST && order->where &&
        (scratch_folder(folder, batch, err) != 0 || fill_drafts(batch, folder, err) != 0))
        return -1;
    for (size_t i = 0; i < batch->count; i++)
        if (!batch->products[i].skipped && assay_batch_replan(&batch->products[i], batch, err) != 0)
            return -1;
    return 0;
}
