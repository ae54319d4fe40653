#include "eval/check/worker/harness.h"

int assay_harness_open(struct assay_harness *harness, const struct assay_model *model,
                       struct assay_backend *device, const struct assay_setup *setup,
                       struct assay_error *err)
{
    if (harness->provider.pass && assay_same_setup(&harness->setup, setup))
        return 0;
    assay_harness_close(harness);
    size_t slots = assay_batch_chunks(setup, device->limits.tile_rows);
    harness->setup = *setup;
    harness->provider.backend = device;
    harness->scores = assay_alloc(slots * setup->context, sizeof *harness->scores, err);
    if (!harness->scores ||
        assay_checksums_open(&harness->checksums, device, model->hparams.n_layers, slots, err) != 0)
        return -1;
    harness->provider.pass =
        assay_pass_open(model, device, assay_setup_kv(setup), setup->context, setup->exec, err);
    return harness->provider.pass ? 0 : -1;
}

void assay_harness_close(struct assay_harness *harness)
{
    assay_pass_close(harness->provider.pass);
    assay_checksums_close(&harness->checksums);
    free(harness->scores);
    *harness = (struct assay_harness){0};
}

static void observe_before(void *observer, struct assay_backend *backend, const struct assay_op *op)
{
    struct assay_harness *harness = observer;
    assay_replay_before(harness->replay, backend, op,
                        assay_checksums_site(&harness->checksums, op));
}

static void observe_after(void *observer, struct assay_backend *backend, const struct assay_op *op)
{
    struct assay_harness *harness = observer;
    if (harness->replay)
        assay_replay_after(harness->replay, backend, op,
                           assay_checksums_site(&harness->checksums, op));
    assay_checksums_note(&harness->checksums, op);
}

int assay_harness_run(struct assay_trace *trace, struct assay_harness *harness,
                      const struct assay_chunks *batch, struct assay_replay *replay,
                      struct assay_error *err)
{
    struct assay_backend *device = harness->provider.backend;
    assay_checksums_begin(&harness->checksums);
    harness->replay = replay;
    device->observer = harness;
    device->observe_before = replay ? observe_before : NULL;
    device->observe_after = observe_after;
    int status = assay_pass_forward(harness->provider.pass, batch->tokens, batch->first,
                                    batch->count, NULL, err);
    if (status == 0)
        status = assay_score_chunks(harness->scores, batch, &harness->provider, NULL, err);
    device->observe_before = device->observe_after = NULL;
    if (status != 0)
        return -1;
    if (replay && replay->failed) {
        *err = replay->failure;
        return -1;
    }
    return assay_checksums_end(trace, &harness->checksums, err);
}
