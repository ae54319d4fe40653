#include "eval/check/sweep.h"

#include <math.h>

#include "base/progress.h"
#include "engine/caches.h"
#include "eval/check/verdict.h"
#include "eval/results.h"
#include "kernels/ops/info.h"

const char *const assay_check_verdict_names[] = {"pass", "fail", "incomplete"};

bool assay_is_sampled(const struct assay_sweep *sweep, size_t chunk)
{
    size_t number = assay_ceil_div(chunk * sweep->baseline_chunks, sweep->text.count);
    return number < sweep->baseline_chunks && assay_sampled_chunk(sweep, number) == chunk;
}

enum assay_check_verdict assay_overall_verdict(const struct assay_sweep *sweeps, size_t count)
{
    bool wrong = false, unjudged = false, found = false;
    for (const struct assay_sweep *sweep = sweeps; sweep < sweeps + count; sweep++)
        for (size_t i = sweep->skipped_head; i < assay_sweep_end(sweep); i++) {
            enum assay_verdict verdict = sweep->chunks[i].verdict;
            wrong |= verdict == ASSAY_DRIFT || verdict == ASSAY_COLLAPSE;
            unjudged |= verdict == ASSAY_NOT_RUN;
            found |= sweep->chunks[i].finding.cause != ASSAY_NO_CAUSE;
        }
    if (wrong)
        return ASSAY_FAIL;
    if (unjudged)
        return ASSAY_INCOMPLETE;
    return found ? ASSAY_FAIL : ASSAY_PASS;
}

json_t *assay_site_json(const struct assay_site *site)
{
    if (!site->known)
        return json_pack("{sn sn sn sn}", "layer", "op", "tensor", "kernel");
    return json_pack("{so ss so ss}", "layer", assay_index_json(site->layer), "op",
                     assay_ops[site->kind]->name, "tensor",
                     assay_json_string(assay_string_of(site->name)), "kernel", site->kernel);
}

static json_t *chunk_json(const struct assay_chunk_check *chunk, size_t index)
{
    static const char *const judges[] = {NULL, "plain", "cpu", "gpu", "replay"};
    bool on_cpu = chunk->judge == ASSAY_BY_CPU;
    json_t *broken = json_null();
    if (chunk->broken.known) {
        broken = assay_site_json(&chunk->broken);
        json_object_set_new(broken, "position", assay_index_json(chunk->broken_position));
    }
    return json_pack("{sI so so so so ss ss? sb sb so so}", "index", (json_int_t)index, "ppl",
                     assay_json_number(chunk->judge ? chunk->device_ppl : NAN), "baseline_ppl",
                     assay_json_number(on_cpu ? chunk->baseline_ppl : NAN), "kld_mean",
                     assay_json_number(chunk->judge ? chunk->kld : NAN), "floor",
                     assay_json_number(on_cpu ? chunk->floor : NAN), "verdict",
                     assay_verdict_names[chunk->verdict], "judge", judges[chunk->judge], "suspect",
                     chunk->suspect, "replayed", chunk->replayed, "not_finite", broken,
                     "kld_same_experts",
                     assay_json_number(chunk->rerouted ? chunk->trimmed_kld : NAN));
}

json_t *assay_sweep_json(const struct assay_sweep *sweep)
{
    json_t *baseline = json_array(), *chunks = json_array();
    size_t suspects = 0, cleared = 0, in_fp16 = 0;
    double kld = 0, judged = 0, excess = 0;
    for (size_t index = sweep->skipped_head; index < assay_sweep_end(sweep); index++) {
        const struct assay_chunk_check *chunk = &sweep->chunks[index];
        json_array_append_new(chunks, chunk_json(chunk, index));
        if (chunk->judge == ASSAY_BY_CPU)
            json_array_append_new(baseline, json_integer((json_int_t)index));
        if (chunk->judge == ASSAY_BY_CPU || chunk->judge == ASSAY_BY_GPU) {
            kld += chunk->kld;
            judged++;
        }
        in_fp16 += chunk->judge == ASSAY_BY_PLAIN_PATH && chunk->judged_in_fp16;
        suspects += chunk->suspect;
        cleared += chunk->suspect && chunk->verdict == ASSAY_OK;
        excess = fmax(excess, chunk->excess);
    }

    return json_pack(
        "{so so so so sI sI sI sI so so}", "seconds", assay_json_number(sweep->seconds), "floor",
        assay_json_number(sweep->floor), "kld_mean", assay_json_number(kld / judged),
        "baseline_chunks", baseline, "cached_chunks", (json_int_t)sweep->cached,
        "fp16_plain_chunks", (json_int_t)in_fp16, "suspects", (json_int_t)suspects, "cleared",
        (json_int_t)cleared, "worst_excess", assay_json_number(excess), "chunks", chunks);
}

size_t assay_dropping_sweep_context(const struct assay_hparams *hparams, size_t context,
                                    size_t tokens)
{
    const size_t longer = assay_dropping_context(hparams, context);
    if (longer <= tokens)
        return longer;
    assay_note("the text is too short to check attention beyond %zu keys, where the model starts "
               "to drop some",
               assay_most_keys_kept(hparams));
    return 0;
}
