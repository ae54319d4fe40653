#include "eval/check/worker/harness.h"

size_t assay_batch_chunks(const struct assay_setup *setup, size_t tile_rows)
{
    size_t chunks = setup->paths.ubatch ? setup->paths.sequences : tile_rows / setup->context;
    return assay_min(assay_max(chunks, 1), ASSAY_MAX_BATCH);
}

int assay_rig_open(struct assay_rig *rig, const struct assay_model *model,
                   struct assay_backend *device, const struct assay_setup *setup,
                   struct assay_error *err)
{
    if (rig->side.pass && assay_same_setup(&rig->setup, setup))
        return 0;
    assay_rig_close(rig);
    size_t slots = assay_batch_chunks(setup, device->pace.tile_rows);
    rig->setup = *setup;
    rig->side.backend = device;
    rig->scores = assay_alloc(slots * setup->context, sizeof *rig->scores, err);
    if (!rig->scores ||
        assay_ledger_open(&rig->ledger, device, model->shape.layers, slots, err) != 0)
        return -1;
    rig->side.pass =
        assay_pass_open(model, device, assay_setup_kv(setup), setup->context, setup->paths, err);
    return rig->side.pass ? 0 : -1;
}

void assay_rig_close(struct assay_rig *rig)
{
    assay_pass_close(rig->side.pass);
    assay_ledger_close(&rig->ledger);
    free(rig->scores);
    *rig = (struct assay_rig){0};
}

static void foresee(void *observer, struct assay_backend *backend, const struct assay_op *op)
{
    struct assay_rig *rig = observer;
    assay_replay_before(rig->replay, backend, op, assay_ledger_site(&rig->ledger, op));
}

static void observe(void *observer, struct assay_backend *backend, const struct assay_op *op)
{
    struct assay_rig *rig = observer;
    if (rig->replay)
        assay_replay_after(rig->replay, backend, op, assay_ledger_site(&rig->ledger, op));
    assay_ledger_note(&rig->ledger, op);
}

int assay_rig_run(struct assay_record *record, struct assay_rig *rig,
                  const struct assay_chunks *batch, struct assay_replay *replay,
                  struct assay_error *err)
{
    struct assay_backend *device = rig->side.backend;
    assay_ledger_begin(&rig->ledger);
    rig->replay = replay;
    device->observer = rig;
    device->foresee = replay ? foresee : NULL;
    device->observe = observe;
    int status =
        assay_pass_forward(rig->side.pass, batch->tokens, batch->first, batch->count, NULL, err);
    if (status == 0)
        status = assay_score_chunks(rig->scores, batch, &rig->side, NULL, err);
    device->foresee = device->observe = NULL;
    if (status == 0 && replay && replay->failed) {
        *err = replay->failure;
        return -1;
    }
    return status != 0 ? -1 : assay_ledger_end(record, &rig->ledger, err);
}
