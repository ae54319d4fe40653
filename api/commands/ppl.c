#include "api/commands.h"
#include "api/shared/each_text.h"
#include "api/shared/eval_context.h"
#include "eval/drafts.h"
#include "eval/identity.h"
#include "eval/saved/logits_writer.h"
#include "eval/saved/run_writer.h"
#include "eval/tokenizers.h"

static int add_recorder(struct assay_entry *entry, struct assay_recorder *recorder)
{
    if (!recorder)
        return -1;
    recorder->next = entry->recorder;
    entry->recorder = recorder;
    return 0;
}

static int record_run(struct assay_entry *entry, const struct assay_eval_context *eval,
                      struct assay_error *err)
{
    const struct assay_request *request = eval->request;
    json_t *about = assay_eval_result(eval);
    json_object_set_new(about, "tokenizer", assay_tokenizer_json(&entry->model->source->keys));
    const int status =
        add_recorder(entry, assay_saved_run_writer_open(request->save, request->force, entry->model,
                                                        &eval->chunks, about, err));
    json_decref(about);
    return status;
}

/* Adds to the saved run what is known only now. Its recorder was the last to be added. */
static int complete_run(const struct assay_entry *entry, const struct assay_eval_context *eval,
                        const struct assay_content_job *content, struct assay_error *err)
{
    json_t *subject = assay_subject_json(entry, eval->chunks.context);
    const int status = assay_content_take(subject, content, entry->model, err);
    assay_saved_run_writer_set(entry->recorder, "subject", subject);
    if (entry->drafts)
        assay_saved_run_writer_set(
            entry->recorder, "mtp",
            assay_drafts_json(entry->drafts, assay_scored_total(&eval->chunks)));
    return status;
}

static int measure(struct assay_entry *entry, const struct assay_eval_context *eval,
                   struct assay_error *err)
{
    if (!eval->request->save)
        return assay_eval_measure(entry, 1, NULL, eval, err);
    struct assay_content_job content = {0};
    if (assay_eval_measure(entry, 1, &content, eval, err) != 0)
        return -1;
    return complete_run(entry, eval, &content, err);
}

static int record_logits(struct assay_entry *entry, const struct assay_eval_context *eval,
                         struct assay_error *err)
{
    const struct assay_request *request = eval->request;
    return add_recorder(entry, assay_logits_writer_open(request->save_logits, request->force,
                                                        &eval->chunks,
                                                        entry->model->hparams.vocab_size, err));
}

static int measure_and_save(struct assay_entry *entry, const struct assay_eval_context *eval,
                            struct assay_error *err)
{
    const struct assay_request *request = eval->request;
    int status = -1;
    if ((request->save_logits && record_logits(entry, eval, err) != 0) ||
        (request->save && record_run(entry, eval, err) != 0) || measure(entry, eval, err) != 0)
        goto done;
    for (struct assay_recorder *recorder = entry->recorder; recorder; recorder = recorder->next)
        if (recorder->commit(recorder, err) != 0)
            goto done;
    status = 0;
done:
    if (entry->has_unusual_head)
        assay_fail(err, "%s, so --save cannot keep them; --save-logits can", err->message);
    while (entry->recorder) {
        struct assay_recorder *recorder = entry->recorder;
        entry->recorder = recorder->next;
        recorder->close(recorder);
    }
    return status;
}

static int describe(json_t **result, const struct assay_entry *entry,
                    const struct assay_eval_context *eval, double seconds, struct assay_error *err)
{
    json_t *figures = assay_eval_result(eval);
    assay_result_set_real(figures, "seconds", seconds);
    if (assay_result_merge(figures, assay_entry_json(entry, assay_eval_chunks(eval), NULL), err) !=
            0 ||
        assay_shard_describe(figures, &eval->shard, entry, 1, err) != 0) {
        json_decref(figures);
        return -1;
    }
    *result = figures;
    return 0;
}

static int run_on_text(json_t **result, const struct assay_request *request,
                       struct assay_error *err)
{
    struct assay_eval_context eval = {0};
    struct assay_entry entry = {0};
    int status = -1;
    if (assay_eval_open(&eval, request, err) != 0 ||
        assay_eval_start(&eval, eval.loaded.model, err) != 0)
        goto done;
    assay_eval_note_calibration(&eval, eval.loaded.source);
    entry = (struct assay_entry){.model = eval.loaded.model,
                                 .engine = eval.engine,
                                 .kv = eval.caches[0],
                                 .exec = eval.exec,
                                 .wants_drafts = true};
    if (assay_shard_cut(&eval.shard, &eval.chunks, &entry, 1, err) != 0)
        goto done;

    const double started = assay_now();
    if (measure_and_save(&entry, &eval, err) != 0 ||
        describe(result, &entry, &eval, assay_now() - started, err) != 0)
        goto done;
    status = assay_require_finite(&entry, 1, assay_eval_chunks(&eval), err);
done:
    assay_entry_free(&entry);
    assay_eval_close(&eval);
    return status;
}

static int run(json_t **result, const struct assay_request *request, struct assay_error *err)
{
    return assay_run_on_each_text(result, request, run_on_text, err);
}

const struct assay_command assay_command_ppl = {
    .name = "ppl",
    .usage = "MODEL [--engine BINDIR [-- FLAGS]]",
    .bit = ASSAY_IN_PPL,
    .least_positionals = 1,
    .most_positionals = 1,
    .run = run,
};
