#include "quantize/calibration.h"

#include "datasets/overlap.h"
#include "quantize/allocate/sizes.h"
#include "quantize/awq.h"
#include "quantize/facts.h"
#include "quantize/gptq/gptq.h"
#include "quantize/gptq/partial_model.h"
#include "quantize/imatrix/collect.h"
#include "quantize/own_text.h"

enum {
    USUAL_CHUNKS = 128,
    USUAL_CONTEXT = 512,
    RESCALING_CHUNKS = 16,
};

bool assay_has_sizes(const struct assay_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        if (batch->products[i].asked->budget.name[0] && !batch->products[i].skipped)
            return true;
    return false;
}

bool assay_encodes_below_8_bits(const struct assay_plan *plan)
{
    for (size_t i = 0; i < plan->source->tensor_count; i++)
        if (assay_plan_encodes(plan, i) &&
            plan->choices[i].type->block_bytes < plan->choices[i].type->block_weights)
            return true;
    return false;
}

bool assay_samples_own_text(const struct assay_batch *batch)
{
    return batch->model && strcmp(batch->order.calibration_text, ASSAY_OWN_TEXT) == 0;
}

size_t assay_calibration_chunks(const struct assay_batch *batch)
{
    if (batch->chunks.tokens)
        return batch->chunks.count;
    return batch->order.calibration_chunks ? batch->order.calibration_chunks : USUAL_CHUNKS;
}

static bool can_run(const struct assay_source *source)
{
    struct assay_error ignored;
    struct assay_model *model = assay_model_open(source, &ignored);
    const bool can = model != NULL;
    free(model);
    return can;
}

/* Whether a file's own types call for a text. One that would be refused for want of an imatrix
 * does, if the model can make its own. */
static bool needs_text(const struct assay_product *product, const struct assay_batch *batch)
{
    if (product->asked->budget.name[0])
        return true;
    if (!batch->order.calibrates_unasked || product->wishes.imatrix)
        return false;
    struct assay_wishes wishes = product->wishes;
    struct assay_error refusal;
    struct assay_plan plan;
    wishes.imatrix_optional = true;
    wishes.strict = false;
    const bool needs =
        assay_plan_make(&plan, batch->source, &wishes, &refusal) == 0 &&
        (plan.lacks_imatrix || (batch->has_default_effort && assay_encodes_below_8_bits(&plan)));
    assay_plan_free(&plan);
    return needs && can_run(batch->source);
}

/* For a mix at the fast effort a whole text serves, since only an imatrix is made of it. */
static int load_text(struct assay_batch *batch, struct assay_error *err)
{
    const struct assay_order *order = &batch->order;
    struct assay_text_spec spec = order->reading;
    spec.name = order->calibration_text;
    if (assay_chunks_load(
            &batch->chunks, spec, &batch->source->keys,
            (struct assay_protocol){.context = order->context, .wanted = order->calibration_chunks},
            err) != 0)
        return -1;
    if (!order->calibration_chunks && batch->chunks.count > USUAL_CHUNKS &&
        batch->effort > ASSAY_FAST) {
        assay_note("calibrating on the first %d of %zu chunks; --calib-chunks says how many",
                   USUAL_CHUNKS, batch->chunks.count);
        batch->chunks.count = USUAL_CHUNKS;
    }
    if (order->test && assay_overlap(&batch->overlap, order->test, &batch->chunks, err) != 0)
        return -1;
    if (batch->overlap >= ASSAY_NOTABLE_OVERLAP)
        assay_note("%.0f%% of the text to be measured on is in the calibration text too, which "
                   "will flatter the files",
                   100 * batch->overlap);
    return 0;
}

/* Returns whether any product is calibrated. */
static bool choose_products(struct assay_batch *batch, bool all)
{
    bool any = false;
    for (struct assay_product *product = batch->products; product < batch->products + batch->count;
         product++) {
        product->calibrated = all || needs_text(product, batch);
        product->wishes.effort = ASSAY_FAST;
        any |= product->calibrated;
    }
    return any;
}

/* A long context for measuring is no reason to sample millions of tokens. */
static void choose_own_text(struct assay_batch *batch)
{
    struct assay_order *order = &batch->order;
    batch->has_default_text = true;
    order->calibration_text = ASSAY_OWN_TEXT;
    if (order->calibrates_by_default && !order->calibration_chunks)
        order->context = assay_min(order->context, USUAL_CONTEXT);
}

static int choose_effort(struct assay_batch *batch, struct assay_error *err)
{
    const struct assay_order *order = &batch->order;
    batch->effort = order->wishes.effort == ASSAY_USUAL ? ASSAY_NORMAL : order->wishes.effort;
    if (!batch->chief)
        return 0;
    if (batch->has_default_effort &&
        !assay_walk_fits(batch->model, batch->chief, assay_calibration_chunks(batch),
                         order->context)) {
        assay_note(
            "%s has no room for the Hessians of a layer, so the effort is fast, with an imatrix",
            order->backend->name);
        batch->effort = ASSAY_FAST;
    }
    if ((batch->effort == ASSAY_FAST && !assay_has_sizes(batch)) ||
        batch->chief->algebra->open(err) == 0)
        return 0;
    if (!batch->has_default_effort || assay_has_sizes(batch))
        return assay_fail_machine(err, "%s; only --effort fast with a mix does without",
                                  err->message);
    assay_note("%s, so the effort is fast, with an imatrix", err->message);
    batch->effort = ASSAY_FAST;
    return 0;
}

int assay_calibration_plan(struct assay_batch *batch, struct assay_error *err)
{
    struct assay_order *order = &batch->order;
    const struct assay_wishes *asked = &order->wishes;
    batch->has_default_effort = order->calibrates_by_default && asked->effort == ASSAY_USUAL &&
                                !asked->imatrix && !order->calibration_text;
    const bool all = order->calibration_text || asked->effort > ASSAY_FAST ||
                     (order->calibration_chunks && !batch->has_default_effort);
    if (asked->imatrix && (all || assay_has_sizes(batch)))
        return assay_fail(
            err,
            "--imatrix cannot go with --calib, --calib-chunks, a size or an effort above fast, "
            "which all run the model on a text; assay imatrix --merge joins several");
    if (!choose_products(batch, all)) {
        if (order->calibration_chunks)
            assay_note(
                "no type is below 8 bits, so nothing is calibrated; --calib self does it anyway");
        return 0;
    }
    if (!order->calibration_text)
        choose_own_text(batch);
    batch->model = assay_model_open(batch->source, err);
    if (!batch->model)
        return assay_fail(err, "%s; calibrating has to run the model, but --imatrix serves any",
                          err->message);
    if (choose_effort(batch, err) != 0)
        return -1;
    assay_imatrix_add_dataset(&batch->imatrix, assay_string_of(order->calibration_text));
    for (struct assay_product *product = batch->products; product < batch->products + batch->count;
         product++)
        if (product->calibrated) {
            product->wishes.effort = batch->effort;
            product->wishes.imatrix = &batch->imatrix;
            product->wishes.imatrix_to_come = true;
        }
    return assay_samples_own_text(batch) ? 0 : load_text(batch, err);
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

static bool is_due(const struct assay_product *product)
{
    return product->calibrated && !product->skipped;
}

static const struct assay_model *model_of(const struct assay_product *product,
                                          const struct assay_batch *batch)
{
    return product->rescaled ? product->rescaled : batch->model;
}

/* A matrix that keeps its type keeps its bytes. `frozen` has room for each tensor. */
static int rescale_for(struct assay_product *product, const struct assay_batch *batch,
                       const struct assay_imatrix *imatrix, bool *frozen, struct assay_error *err)
{
    const struct assay_source *source = batch->source;
    for (size_t i = 0; i < source->tensor_count; i++)
        frozen[i] = assay_is_quantizable(&source->tensors[i]) &&
                    product->plan.choices[i].type == source->tensors[i].type;
    assay_fingerprint_add(&product->frozen, frozen, source->tensor_count * sizeof *frozen);
    for (const struct assay_product *other = batch->products; other < product; other++)
        if (other->rescaled && strcmp(other->frozen.text, product->frozen.text) == 0) {
            product->rescaled = other->rescaled;
            return 0;
        }
    product->rescaled_source = assay_rescale(batch->model, imatrix, frozen, err);
    product->rescaled =
        product->rescaled_source ? assay_model_open(product->rescaled_source, err) : NULL;
    return product->rescaled ? 0 : -1;
}

static int rescale(struct assay_batch *batch, struct assay_error *err)
{
    struct assay_imatrix imatrix = {0};
    const struct assay_chunks some =
        assay_chunks_part(batch->chunks, 0, assay_min(batch->chunks.count, RESCALING_CHUNKS));
    bool *frozen = assay_alloc(batch->source->tensor_count, sizeof *frozen, err);
    int status =
        frozen ? assay_calibrate(&imatrix, batch->model, &some, batch->order.backend, err) : -1;
    for (size_t i = 0; i < batch->count && status == 0; i++)
        if (is_due(&batch->products[i]) && encodes_any(&batch->products[i].plan))
            status = rescale_for(&batch->products[i], batch, &imatrix, frozen, err);
    assay_imatrix_free(&imatrix);
    free(frozen);
    return status;
}

static int choose_sizes(struct assay_batch *batch, const char *folder, struct assay_error *err)
{
    const struct assay_chunks some = assay_chunks_part(
        batch->chunks, 0,
        batch->order.calibration_chunks ? batch->chunks.count
                                        : assay_min(batch->chunks.count, USUAL_CHUNKS));
    const struct assay_model *measured = NULL;
    struct assay_sensitivity *sensitivities = NULL;
    int status = 0;
    for (struct assay_product *product = batch->products;
         product < batch->products + batch->count && status == 0; product++) {
        if (!product->asked->budget.name[0] || product->skipped)
            continue;
        if (measured != model_of(product, batch)) {
            measured = model_of(product, batch);
            free(sensitivities);
            sensitivities = assay_sensitivities(measured, &some, batch->chief, folder, err);
        }
        status = sensitivities ? assay_size_product(product, batch, sensitivities, err) : -1;
    }
    free(sensitivities);
    return status;
}

static struct assay_source *open_draft(const struct assay_product *product,
                                       const struct assay_batch *batch, const char *folder,
                                       struct assay_error *err)
{
    const struct assay_plan *plan = &product->plan;
    const struct assay_source *weights = model_of(product, batch)->source;
    struct assay_draft_place place = product->draft_place;
    place.folder = place.name ? place.folder : folder;
    assay_fingerprint_add_text(&place.stamp, product->frozen.text);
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

/* Gives a draft to each file that is made of `model` and has none yet, and fills them. `drafts` has
 * room for all. */
static int fill_drafts_of(const struct assay_model *model, struct assay_batch *batch,
                          struct assay_source **drafts, const char *folder, struct assay_error *err)
{
    struct assay_making making = {.model = model, .chief = batch->chief, .drafts = drafts};
    for (struct assay_product *product = batch->products; product < batch->products + batch->count;
         product++) {
        if (!is_due(product) || product->draft || model_of(product, batch) != model ||
            !encodes_any(&product->plan))
            continue;
        drafts[making.draft_count++] = product->draft = open_draft(product, batch, folder, err);
        if (!product->draft)
            return -1;
    }
    if (batch->effort < ASSAY_BEST || !assay_can_refit(model))
        return making.draft_count ? assay_walk(&making, &batch->chunks, err) : 0;
    const size_t count = making.draft_count;
    making.draft_count = 1;
    for (; making.drafts < drafts + count; making.drafts++)
        if (assay_walk_refitting(&making, &batch->chunks, batch->order.activations, err) != 0)
            return -1;
    return 0;
}

static int fill_drafts(struct assay_batch *batch, const char *folder, struct assay_error *err)
{
    struct assay_source **drafts = assay_alloc(batch->count, sizeof(struct assay_source *), err);
    int status = drafts ? 0 : -1;
    for (size_t i = 0; i < batch->count && status == 0; i++)
        status = fill_drafts_of(model_of(&batch->products[i], batch), batch, drafts, folder, err);
    free((void *)drafts);
    return status;
}

int assay_calibration_sample(struct assay_batch *batch, struct assay_error *err)
{
    const struct assay_order *order = &batch->order;
    if (batch->chunks.tokens)
        return 0;
    if (batch->has_default_text)
        assay_note("no --calib TEXT was given, so the model samples its own");
    return assay_sample_chunks(&batch->chunks, batch->model, assay_calibration_chunks(batch),
                               order->context, order->seed, order->backend, err);
}

int assay_calibration_choose(struct assay_batch *batch, struct assay_error *err)
{
    const struct assay_order *order = &batch->order;
    const enum assay_effort effort = batch->effort;
    char folder[PATH_MAX];
    if (!order->where && !assay_has_sizes(batch))
        return 0;
    if (scratch_folder(folder, batch, err) != 0 || assay_calibration_sample(batch, err) != 0 ||
        (effort == ASSAY_FAST && !batch->imatrix.count &&
         assay_calibrate(&batch->imatrix, batch->model, &batch->chunks, order->backend, err) != 0))
        return -1;
    batch->imatrix.chunk_count = batch->chunks.count;
    for (size_t i = 0; i < batch->count; i++)
        batch->products[i].wishes.imatrix_to_come =
            batch->products[i].calibrated && effort != ASSAY_FAST;
    if (effort == ASSAY_BEST && rescale(batch, err) != 0)
        return -1;
    return assay_has_sizes(batch) ? choose_sizes(batch, folder, err) : 0;
}

int assay_calibration_encode(struct assay_batch *batch, struct assay_error *err)
{
    const struct assay_order *order = &batch->order;
    char folder[PATH_MAX];
    if (batch->effort > ASSAY_FAST && order->where &&
        (scratch_folder(folder, batch, err) != 0 || fill_drafts(batch, folder, err) != 0))
        return -1;
    for (size_t i = 0; i < batch->count; i++)
        if (!batch->products[i].skipped && assay_batch_replan(&batch->products[i], batch, err) != 0)
            return -1;
    return 0;
}
