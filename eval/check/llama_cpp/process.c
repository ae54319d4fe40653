
#include "eval/check/llama_cpp/process.h"

#include <stdio.h>

/* A hang that has been seen once is not waited for so long again. */
static const double second_timeout = 60;

int assay_build_start(struct assay_build_run *run, const struct assay_build_job *job,
                      const struct assay_build_sweep *sweep, size_t chunks,
                      struct assay_probe_plan plan, const struct assay_token_span *spans,
                      struct assay_error *err)
{
    run->llama = job->llama;
    run->llama.context = plan.context = sweep->context;
    run->llama.chunks = chunks;
    run->llama.own_flags = sweep->flags;
    run->llama.probe = job->no_probe[0] ? NULL : &run->probe;
    if (plan.task == ASSAY_PROBE_CUTS_ONLY && run->llama.timeout > second_timeout)
        run->llama.timeout = second_timeout;
    if (run->llama.probe && assay_probe_open(&run->probe, plan, spans, job->file, err) != 0)
        return -1;
    return assay_llama_start(&run->process, &run->llama, sweep->switches, err);
}

int assay_build_end(struct assay_build_run *run, int status, struct assay_error *err)
{
    const struct assay_logits_file *file = &run->process.file;
    if (status != 0)
        assay_llama_explain(&run->process, err);
    assay_llama_end(&run->process);
    assay_probe_sanitize(&run->probe);
    if (status == 0 || file->state == ASSAY_FLOWING)
        return status;

    /* A build that exits before it has begun to evaluate was asked for something that
     * it refuses. */
    const struct assay_probe_page *page = run->probe.page;
    const bool has_begun =
        page && (page->site.place.tokens.end || page->activity == ASSAY_IN_PROBE);
    if (err->status != ASSAY_CHECK_FAILED && !(has_begun && page->activity != ASSAY_IN_BUILD))
        return status;
    const char *folder = run->llama.folder;
    run->crash_or_hang = file->state == ASSAY_STALLED ? ASSAY_HANG : ASSAY_CRASH;
    snprintf(run->detail, sizeof run->detail, "%.159s",
             err->message + (assay_starts_with(err->message, folder) ? strlen(folder) + 1 : 0));
    return 0;
}

void assay_build_close(struct assay_build_run *run)
{
    assay_llama_stop(&run->process);
    assay_probe_close(&run->probe);
    free(run->checksums);
}

int assay_build_replay(struct assay_build_run *run, const struct assay_build_job *job,
                       const struct assay_build_sweep *sweep, struct assay_probe_plan plan,
                       const struct assay_token_span *spans, struct assay_error *err)
{
    const size_t batch = sweep->batch_tokens ? sweep->batch_tokens : ASSAY_LLAMA_BATCH,
                 side_by_side = assay_max(batch / sweep->context, 1);
    const size_t needed = plan.span_count ? spans[plan.span_count - 1].end : 1,
                 chunks = assay_round_up(assay_ceil_div(needed, sweep->context), side_by_side);
    struct assay_logits_file *file = &run->process.file;
    run->checksums = assay_alloc(sweep->count, sizeof *run->checksums, err);
    if (!run->checksums)
        return -1;
    if (assay_build_start(run, job, sweep, assay_min(chunks, sweep->count), plan, spans, err) != 0)
        return assay_build_end(run, -1, err);
    for (size_t i = 0; i < assay_min(file->chunks.count, sweep->count); i++) {
        file->checksum = 0;
        if (assay_logits_skip(file, file->chunks.scored, err) != 0)
            return assay_build_end(run, -1, err);
        run->checksums[i] = file->checksum;
    }
    return assay_build_end(run, 0, err);
}
