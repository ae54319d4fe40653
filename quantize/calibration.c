#include "quantize/calibration.h"

#include "base/progress.h"
#include "datasets/loading.h"
#include "eval/llama_engine/loading.h"
#include "eval/llama_engine/tokens.h"
#include "quantize/imatrix/collect.h"
#include "quantize/llama_engine/imatrix.h"
#include "quantize/own_text.h"

int assay_calibration_open(struct assay_calibration *calibration, const struct assay_source *source,
                           const struct assay_quantize_params *params, struct assay_error *err)
{
    calibration->params = params;
    calibration->wanted = assay_chunks_asked(params);
    if (params->engine && assay_require_predictor(source, err) != 0)
        return -1;
    calibration->sampled_model = calibration->model =
        assay_engine_model(params->engine, source, err);
    if (!calibration->model && params->engine)
        return -1;
    if (!calibration->model)
        return assay_fail(err,
                          "%s; calibrating has to run the model, but --imatrix serves any, and "
                          "--engine any that llama.cpp runs",
                          err->message);
    assay_imatrix_add_dataset(&calibration->imatrix, assay_string_of(params->calibration_text));
    return 0;
}

void assay_calibration_close(struct assay_calibration *calibration)
{
    assay_imatrix_free(&calibration->imatrix);
    free(calibration->chunks.tokens);
    free(calibration->joined.tokens);
    free(calibration->model);
}

/* At the fast effort the whole text serves, since only an imatrix is made of it. */
int assay_calibration_read_text(struct assay_calibration *calibration, struct assay_error *err)
{
    const struct assay_quantize_params *params = calibration->params;
    const struct assay_protocol protocol = {.context = params->context,
                                            .wanted = params->calibration_chunks};
    struct assay_chunks *chunks = &calibration->chunks;
    struct assay_text_spec spec = params->reading;
    spec.name = params->calibration_text;
    struct assay_buffer text = {0};
    const struct assay_source *source = calibration->model->source;
    int status = -1;
    if (!params->engine || assay_has_tokenizer(&source->keys))
        status = assay_chunks_read(chunks, &text, spec, &source->keys, protocol, err);
    else if (assay_text_load(&text, spec, err) == 0)
        status = assay_engine_cut(chunks, params->engine, &text, spec, source, protocol, err);
    assay_buffer_free(&text);
    if (status != 0)
        return -1;
    if (params->effort > ASSAY_FAST && chunks->count > calibration->wanted) {
        assay_note("calibrating on the first %zu of %zu chunks; --calib-chunks says how many",
                   calibration->wanted, chunks->count);
        chunks->count = calibration->wanted;
    }
    return 0;
}

int assay_calibration_sample_text(struct assay_calibration *calibration,
                                  struct assay_backend *backend, struct assay_error *err)
{
    const struct assay_quantize_params *params = calibration->params;
    return assay_sample_chunks(&calibration->chunks, &calibration->has_chat,
                               calibration->sampled_model, calibration->wanted, params->context,
                               params->seed, params->engine, backend, err);
}

static size_t chunks_in_joined(const struct assay_quantize_params *params)
{
    return params->joined_context ? assay_ceil_div(params->joined_context, params->context) : 1;
}

size_t assay_joined_count(const struct assay_quantize_params *params, size_t count)
{
    return assay_ceil_div(count, chunks_in_joined(params));
}

/* A joined chunk has a BOS only at its start, so it takes a few tokens of the next chunk too. */
int assay_calibration_join(struct assay_calibration *calibration, struct assay_error *err)
{
    const struct assay_quantize_params *params = calibration->params;
    const struct assay_chunks *from = &calibration->chunks;
    const size_t context = params->joined_context, count = assay_joined_count(params, from->count);
    if (!context)
        return 0;
    int32_t *tokens = assay_alloc(count * context, sizeof *tokens, err);
    if (!tokens)
        return -1;
    const double bos =
        assay_keys_number(&calibration->model->source->keys, "tokenizer.ggml.bos_token_id", -1);
    calibration->joined = assay_chunks_of(tokens, count, context, -1);
    assay_chunks_join(&calibration->joined, *from, chunks_in_joined(params),
                      bos >= 0 && bos <= INT32_MAX ? (int32_t)bos : -1);
    assay_note("the calibration chunks are joined into %zu of %zu tokens, so that attention drops "
               "keys; -c says how long",
               count, context);
    return 0;
}

int assay_calibration_collect(struct assay_calibration *calibration, struct assay_backend *backend,
                              struct assay_error *err)
{
    const struct assay_llama_engine *engine = calibration->params->engine;
    const struct assay_chunks *chunks = assay_statistics_chunks(calibration);
    if (engine)
        return assay_engine_imatrix(&calibration->imatrix, engine, calibration->model->source,
                                    chunks, err);
    return assay_imatrix_collect(&calibration->imatrix, calibration->model, chunks, backend, err);
}

size_t assay_calibration_chunk_count(const struct assay_calibration *calibration)
{
    if (assay_samples_own_text(calibration->params))
        return calibration->wanted;
    return calibration->chunks.count;
}
