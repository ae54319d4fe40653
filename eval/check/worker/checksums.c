#include "eval/check/worker/checksums.h"

#include "base/random.h"
#include "gguf/portable.h"

enum {
    SITES_PER_LAYER = 192
};

static size_t site_bytes(const struct assay_ledger *ledger)
{
    return (ledger->slots + 1) * sizeof(struct assay_digest);
}

int assay_ledger_open(struct assay_ledger *ledger, struct assay_backend *backend, size_t layers,
                      size_t slots, struct assay_error *err)
{
    *ledger = (struct assay_ledger){
        .backend = backend, .slots = slots, .site_capacity = (layers + 1) * SITES_PER_LAYER};
    ledger->sites = assay_alloc(ledger->site_capacity, sizeof *ledger->sites, err);
    return ledger->sites ? assay_area_reserve(&ledger->table, backend,
                                              ledger->site_capacity * site_bytes(ledger), err)
                         : -1;
}

void assay_ledger_close(struct assay_ledger *ledger)
{
    assay_area_release(&ledger->table, ledger->backend);
    free(ledger->sites);
    *ledger = (struct assay_ledger){0};
}

void assay_ledger_begin(struct assay_ledger *ledger)
{
    ledger->backend->fill(ledger->backend, ledger->table.data, 0, ledger->table.bytes);
}

/* The search starts where the last one ended, and nearly always ends there too. A kernel that takes
 * over an operation part of the way through a chunk gets a site of its own, of the same rank. */
const struct assay_site *assay_ledger_site(struct assay_ledger *ledger, const struct assay_op *op)
{
    size_t rank = ledger->site_count;
    for (size_t step = 0; step < ledger->site_count; step++) {
        size_t at = (ledger->last_site + step) % ledger->site_count;
        const struct assay_site *site = &ledger->sites[at];
        if (site->layer != op->layer || site->kind != op->kind || strcmp(site->name, op->name) != 0)
            continue;
        rank = site->rank;
        if (strcmp(site->kernel, op->kernel->name) == 0) {
            ledger->last_site = at;
            return site;
        }
    }
    assert(ledger->site_count < ledger->site_capacity);
    struct assay_site *site = &ledger->sites[ledger->last_site = ledger->site_count++];
    *site = (struct assay_site){.known = true,
                                .guarded = op->out.row_scale != NULL,
                                .kind = op->kind,
                                .type = op->out.type ? op->out.type->id : ASSAY_F32,
                                .layer = op->layer,
                                .rank = rank};
    snprintf(site->name, sizeof site->name, "%s", op->name);
    snprintf(site->kernel, sizeof site->kernel, "%s", op->kernel->name);
    return site;
}

void assay_ledger_note(struct assay_ledger *ledger, const struct assay_op *op)
{
    size_t site = (size_t)(assay_ledger_site(ledger, op) - ledger->sites);
    struct assay_view table = {.data = (char *)ledger->table.data + site * site_bytes(ledger),
                               .type = &assay_types[ASSAY_I64],
                               .rows = ledger->slots,
                               .cols = 2,
                               .stride = sizeof(struct assay_digest)};
    struct assay_op digest = {.kind = ASSAY_OP_DIGEST,
                              .name = op->name,
                              .layer = op->layer,
                              .out = table,
                              .in = op->out,
                              .slots = op->slots,
                              .origin = op->origin};
    if (op->kind == ASSAY_OP_DECODE) {
        digest.out = assay_view_rows(table, ledger->slots, 1);
        digest.origin = (struct assay_origin){0};
    }
    if (op->kind == ASSAY_OP_ROUTE) {
        const struct assay_routing *routing = &op->routing;
        digest.in = (struct assay_view){.data = routing->expert,
                                        .type = &assay_types[ASSAY_I32],
                                        .rows = op->in.rows,
                                        .cols = routing->used,
                                        .stride = 4 * routing->used};
        assay_queue(ledger->backend, &digest);
        digest.in.data = routing->weight;
        digest.in.type = &assay_types[ASSAY_F32];
    }
    assay_queue(ledger->backend, &digest);
}

/* A site that a run had not met counts as zeros. */
static struct assay_digest entry(const struct assay_ledger *ledger,
                                 const struct assay_record *record, size_t site, size_t slot)
{
    size_t at = site * (ledger->slots + 1) + slot;
    return at < record->digests.size / sizeof(struct assay_digest)
               ? ((const struct assay_digest *)record->digests.data)[at]
               : (struct assay_digest){0};
}

int assay_ledger_end(struct assay_record *record, struct assay_ledger *ledger,
                     struct assay_error *err)
{
    struct assay_buffer *digests = &record->digests;
    if (assay_buffer_resize(digests, ledger->site_count * site_bytes(ledger), err) != 0 ||
        ledger->backend->download(ledger->backend, digests->data, ledger->table.data, digests->size,
                                  err) != 0)
        return -1;
    for (size_t site = 0; site < ledger->site_count; site++)
        for (size_t slot = 0; slot <= ledger->slots; slot++)
            ledger->sites[site].peak = fmaxf(
                ledger->sites[site].peak, assay_float_of(entry(ledger, record, site, slot).peak));
    return 0;
}

uint64_t assay_signature(const struct assay_ledger *ledger, const struct assay_record *record,
                         size_t chunk)
{
    uint64_t signature = 0;
    for (size_t site = 0; site < ledger->site_count; site++) {
        uint64_t sum = entry(ledger, record, site, chunk % ledger->slots).checksum +
                       entry(ledger, record, site, ledger->slots).checksum;
        signature += sum ? assay_random_stream(sum, site) : 0;
    }
    return signature;
}

uint64_t assay_weights_signature(const struct assay_ledger *ledger,
                                 const struct assay_record *record)
{
    uint64_t signature = 0;
    for (size_t site = 0; site < ledger->site_count; site++)
        signature += entry(ledger, record, site, ledger->slots).checksum * (2 * site + 1);
    return signature;
}

const struct assay_site *assay_first_difference(const struct assay_ledger *ledger,
                                                const struct assay_record *a,
                                                const struct assay_record *b, size_t chunk,
                                                bool with_weights)
{
    const struct assay_site *first = NULL;
    const size_t slots[] = {chunk % ledger->slots, ledger->slots};
    for (size_t site = 0; site < ledger->site_count; site++)
        for (size_t i = 0; i < (with_weights ? 2 : 1); i++)
            if (entry(ledger, a, site, slots[i]).checksum !=
                entry(ledger, b, site, slots[i]).checksum)
                first = assay_earlier(first, &ledger->sites[site]);
    return first;
}

const struct assay_site *assay_first_broken(long *position, const struct assay_ledger *ledger,
                                            const struct assay_record *record, size_t chunk)
{
    const struct assay_site *first = NULL;
    *position = -1;
    for (size_t site = 0; site < ledger->site_count; site++) {
        uint32_t own = entry(ledger, record, site, chunk % ledger->slots).broken;
        if ((own || entry(ledger, record, site, ledger->slots).broken) &&
            assay_earlier(first, &ledger->sites[site]) != first) {
            first = &ledger->sites[site];
            *position = own ? (long)~own : -1;
        }
    }
    return first;
}
