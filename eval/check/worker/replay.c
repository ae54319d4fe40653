#include "eval/check/worker/replay.h"

enum {
    BAND_VALUES = 1 << 22 /* of a weight, audited at once */
};

static bool is_sampled(const struct assay_replay *replay, const struct assay_backend *backend,
                       size_t position)
{
    bool sampled = position % replay->stride == 0 || position + 1 == replay->context ||
                   (long)position == replay->hint;
    for (size_t i = 0; i < ASSAY_MAX_EDGES; i++)
        sampled |= position == backend->key_edges[i] || position + 1 == backend->key_edges[i];
    return sampled;
}

/* The chunk's rows in `op`; none if it is not to be audited. A weight is audited once,
 * and whole. */
static struct assay_range window_in(const struct assay_replay *replay,
                                    const struct assay_backend *backend, const struct assay_op *op,
                                    const struct assay_site *site)
{
    const struct assay_origin *origin = &op->origin;
    struct assay_range tokens = {0}, none = {0};
    bool sampled = false;
    if (replay->stopped_at || replay->failed || (replay->wanted && site != replay->wanted) ||
        (replay->layer != ASSAY_EVERY_LAYER && op->layer != replay->layer) ||
        (replay->skipped_layers && op->layer >= 0 && replay->skipped_layers[op->layer]))
        return none;
    for (size_t i = 0; i < origin->count; i++)
        if ((size_t)origin->known[i].sequence == replay->chunk) {
            if (!tokens.count)
                tokens.first = i;
            tokens.count++;
            sampled |= is_sampled(replay, backend, (size_t)origin->known[i].position);
        }
    if (assay_ops[op->kind]->of_weights) {
        if (replay->weights_known && !replay->wanted)
            return none;
        const bool is_first_use =
            !origin->count || (tokens.count && origin->known[tokens.first].position == 0);
        return is_first_use ? (struct assay_range){0, op->out.rows} : none;
    }
    size_t share = sampled ? assay_op_rows(op) / origin->count : 0;
    return (struct assay_range){tokens.first * share, tokens.count * share};
}

void assay_replay_before(struct assay_replay *replay, struct assay_backend *backend,
                         const struct assay_op *op, const struct assay_site *site)
{
    struct assay_range window = window_in(replay, backend, op, site);
    replay->pending = window.count > 0;
    if (replay->pending && !assay_ops[op->kind]->of_weights)
        replay->failed =
            assay_snapshot_before(&replay->snapshot, backend, op, window, &replay->failure) != 0;
}

static int audit(struct assay_replay *replay, struct assay_backend *backend,
                 const struct assay_op *op, const struct assay_site *site)
{
    if (assay_snapshot_after(&replay->snapshot, backend, op, &replay->failure) != 0)
        return -1;
    *replay->watchdog_paused = true;
    int status = 0;
    if (!replay->wanted)
        status = assay_audit(&replay->audit, &replay->snapshot, replay->cpu, &replay->failure);
    *replay->watchdog_paused = false;
    if (replay->audit.excess > replay->excess)
        replay->excess = replay->audit.excess;
    if (replay->wanted || replay->audit.broken || !assay_audit_passed(&replay->audit)) {
        bool of_tokens = !assay_ops[op->kind]->of_weights && !replay->wanted;
        replay->stopped_at = site;
        replay->position = -1;
        if (of_tokens) {
            const size_t token = replay->audit.row * op->origin.count / assay_op_rows(op);
            replay->position = op->origin.known[token].position;
        }
    }
    return status;
}

/* The stored weight is still there after it has been decoded, so the audit can take a band of rows
 * at a time. */
static int audit_weight(struct assay_replay *replay, struct assay_backend *backend,
                        const struct assay_op *op, const struct assay_site *site)
{
    size_t band = assay_ceil_div(replay->wanted ? BAND_VALUES / 4 : BAND_VALUES, op->out.cols);
    for (size_t row = 0; row < op->out.rows && !replay->stopped_at; row += band) {
        struct assay_range window = {row, assay_min(band, op->out.rows - row)};
        if (assay_snapshot_before(&replay->snapshot, backend, op, window, &replay->failure) != 0 ||
            audit(replay, backend, op, site) != 0)
            return -1;
    }
    return 0;
}

void assay_replay_after(struct assay_replay *replay, struct assay_backend *backend,
                        const struct assay_op *op, const struct assay_site *site)
{
    if (replay->pending && !replay->failed) {
        if (assay_ops[op->kind]->of_weights)
            replay->failed = audit_weight(replay, backend, op, site) != 0;
        else
            replay->failed = audit(replay, backend, op, site) != 0;
    }
    replay->pending = false;
}
