#include "api/shared/eval_context.h"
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

static int open_recorders(struct assay_entry *entry, const struct eval_context *eval,
                          const struct arguments *args, struct assay_error *err)
{
    const char *run = args->values[FLAG_SAVE], *logits = args->values[FLAG_SAVE_LOGITS];
    if (logits &&
        add_recorder(entry, assay_logits_writer_open(logits, forced(args), &eval->chunks,
                                                     entry->model->hparams.vocab_size, err)) != 0)
        return -1;
    if (!run)
        return 0;
    json_t *about = eval_result(eval, "ppl"),
           *subject = assay_subject_json(entry, eval->chunks.context);
    int status = assay_set_content(subject, entry->model, err);
    json_object_set_new(about, "subject", subject);
    json_object_set_new(about, "tokenizer", assay_tokenizer_json(&entry->model->source->keys));
    if (status == 0)
        status = add_recorder(entry, assay_saved_run_writer_open(run, forced(args), entry->model,
                                                                 &eval->chunks, about, err));
    json_decref(about);
    return status;
}

static int measure(struct eval_context *eval, const struct arguments *args, struct assay_error *err)
{
    struct assay_entry entry = {
        .model = eval->loaded.model, .kv = eval->caches[0], .exec = eval->exec};
    if (assay_shard_cut(&eval->shard, &eval->chunks, &entry, 1, err) != 0)
        return -1;
    const struct assay_chunks *chunks = eval_chunks(eval);
    double started = assay_now();
    int status = open_recorders(&entry, eval, args, err) != 0
                     ? -1
                     : assay_measure(&entry, 1, chunks, eval->backend, err);
    for (struct assay_recorder *recorder; (recorder = entry.recorder);) {
        entry.recorder = recorder->next;
        status = status != 0 ? -1 : recorder->commit(recorder, err);
        recorder->close(recorder);
    }
    if (status == 0) {
        json_t *result = eval_result(eval, "ppl");
        json_object_set_new(result, "seconds", assay_json_number(assay_now() - started));
        status = assay_result_merge(result, assay_entry_json(&entry, chunks, NULL), err);
        if (status == 0)
            status = assay_shard_describe(result, &eval->shard, &entry, 1, err);
        if (status == 0)
            status = deliver(args, result, assay_report_ppl, err);
        json_decref(result);
    }
    if (status == 0)
        status = assay_require_finite(&entry, 1, chunks, err);
    assay_entry_free(&entry);
    return status;
}

static int run(const struct arguments *args, struct assay_error *err)
{
    struct eval_context eval = {0};
    int status = -1;
    if (eval_open(&eval, args, 1, err) == 0 &&
        eval_start(&eval, args, eval.loaded.model, err) == 0) {
        eval_note_calibration(&eval, eval.loaded.source);
        status = measure(&eval, args, err);
    }
    eval_close(&eval);
    return status;
}

const struct command command_ppl = {
    .name = "ppl",
    .usage = "MODEL",
    .summary = "Measure perplexity, in total and for each chunk",
    .example = "model.gguf --kv int8 --chunks 100\n"
               "model.gguf --save model.run\n"
               "model.gguf --shard 0/4 --json shard-0.json",
    .flags = (const enum flag[]){EVAL_FLAGS, SCORING_FLAGS, FLAG_SAVE, FLAG_SAVE_LOGITS, FLAG_SHARD,
                                 FLAG_REPORT, FLAG_END},
    .least_positionals = 1,
    .most_positionals = 1,
    .run = run,
};
