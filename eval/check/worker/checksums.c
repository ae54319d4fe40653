#include "eval/check/worker/checksums.h"

#include "base/random.h"
#include "gguf/portable.h"
#include "kernels/ops/info.h"

enum {
    SITES_PER_LAYER = 192
};

static size_t site_bytes(const struct assay_checksums *checksums)
{
    return (checksums->slots + 1) * sizeof(struct assay_digest);
}

int assay_checksums_open(struct assay_checksums *checksums, struct assay_backend *backend,
                         size_t layers, size_t slots, struct assay_error *err)
{
    *checksums = (struct assay_checksums){
        .backend = backend, .slots = slots, .site_capacity = (layers + 1) * SITES_PER_LAYER};
    checksums->sites = assay_alloc(checksums->site_capacity, sizeof *checksums->sites, err);
    if (!checksums->sites)
        return -1;
    return assay_area_reserve(&checksums->table, backend,
                              checksums->site_capacity * site_bytes(checksums), err);
}

void assay_checksums_close(struct assay_checksums *checksums)
{
    assay_area_release(&checksums->table, checksums->backend);
    free(checksums->sites);
    *checksums = (struct assay_checksums){0};
}

void assay_checksums_begin(struct assay_checksums *checksums)
{
    checksums->backend->fill(checksums->backend, checksums->table.data, 0, checksums->table.bytes);
}

/* The search starts where the last one ended, and nearly always ends there too. A kernel that takes
 * over an operation part of the way through a chunk gets a site of its own, of the same rank. */
const struct assay_site *assay_checksums_site(struct assay_checksums *checksums,
                                              const struct assay_op *op)
{
    size_t rank = checksums->site_count;
    for (size_t step = 0; step < checksums->site_count; step++) {
        size_t at = (checksums->last_site + step) % checksums->site_count;
        const struct assay_site *site = &checksums->sites[at];
        if (site->layer != op->layer || site->kind != op->kind || strcmp(site->name, op->name) != 0)
            continue;
        rank = site->rank;
        if (strcmp(site->kernel, op->kernel->name) == 0) {
            checksums->last_site = at;
            return site;
        }
    }
    assert(checksums->site_count < checksums->site_capacity);
    checksums->last_site = checksums->site_count++;
    struct assay_site *site = &checksums->sites[checksums->last_site];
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

void assay_checksums_note(struct assay_checksums *checksums, const struct assay_op *op)
{
    size_t site = (size_t)(assay_checksums_site(checksums, op) - checksums->sites);
    struct assay_view table = {.data = (char *)checksums->table.data + site * site_bytes(checksums),
                               .type = &assay_types[ASSAY_I64],
                               .rows = checksums->slots,
                               .cols = 2,
                               .stride = sizeof(struct assay_digest)};
    struct assay_op digest = {.kind = ASSAY_OP_DIGEST,
                              .name = op->name,
                              .layer = op->layer,
                              .out = table,
                              .in = op->out,
                              .slots = op->slots,
                              .origin = op->origin};
    if (assay_ops[op->kind]->of_weights) {
        digest.out = assay_view_rows(table, checksums->slots, 1);
        digest.origin = (struct assay_origin){0};
    }
    if (assay_op_operand(op, ASSAY_OPERAND_EXPERT_IDS).written) {
        const struct assay_routing *routing = &op->routing;
        digest.in = (struct assay_view){.data = routing->expert,
                                        .type = &assay_types[ASSAY_I32],
                                        .rows = op->in.rows,
                                        .cols = routing->used,
                                        .stride = 4 * routing->used};
        assay_queue(checksums->backend, &digest);
        digest.in.data = routing->weight;
        digest.in.type = &assay_types[ASSAY_F32];
    }
    assay_queue(checksums->backend, &digest);
}

/* A site that a run had not met counts as zeros. */
static struct assay_digest entry(const struct assay_checksums *checksums,
                                 const struct assay_trace *trace, size_t site, size_t slot)
{
    size_t at = site * (checksums->slots + 1) + slot;
    if (at >= trace->digests.size / sizeof(struct assay_digest))
        return (struct assay_digest){0};
    return ((const struct assay_digest *)trace->digests.data)[at];
}

int assay_checksums_end(struct assay_trace *trace, struct assay_checksums *checksums,
                        struct assay_error *err)
{
    struct assay_buffer *digests = &trace->digests;
    if (assay_buffer_resize(digests, checksums->site_count * site_bytes(checksums), err) != 0 ||
        checksums->backend->download(checksums->backend, digests->data, checksums->table.data,
                                     digests->size, err) != 0)
        return -1;
    for (size_t site = 0; site < checksums->site_count; site++)
        for (size_t slot = 0; slot <= checksums->slots; slot++)
            checksums->sites[site].peak =
                fmaxf(checksums->sites[site].peak,
                      assay_float_of(entry(checksums, trace, site, slot).peak));
    return 0;
}

uint64_t assay_signature(const struct assay_checksums *checksums, const struct assay_trace *trace,
                         size_t chunk)
{
    uint64_t signature = 0;
    for (size_t site = 0; site < checksums->site_count; site++) {
        uint64_t sum = entry(checksums, trace, site, chunk % checksums->slots).checksum +
                       entry(checksums, trace, site, checksums->slots).checksum;
        signature += sum ? assay_random_stream(sum, site) : 0;
    }
    return signature;
}

uint64_t assay_weights_signature(const struct assay_checksums *checksums,
                                 const struct assay_trace *trace)
{
    uint64_t signature = 0;
    for (size_t site = 0; site < checksums->site_count; site++)
        signature += entry(checksums, trace, site, checksums->slots).checksum * (2 * site + 1);
    return signature;
}

const struct assay_site *assay_first_difference(const struct assay_checksums *checksums,
                                                const struct assay_trace *a,
                                                const struct assay_trace *b, size_t chunk,
                                                bool with_weights)
{
    const struct assay_site *first = NULL;
    const size_t slots[] = {chunk % checksums->slots, checksums->slots};
    for (size_t site = 0; site < checksums->site_count; site++)
        for (size_t i = 0; i < (with_weights ? 2 : 1); i++)
            if (entry(checksums, a, site, slots[i]).checksum !=
                entry(checksums, b, site, slots[i]).checksum)
                first = assay_earlier(first, &checksums->sites[site]);
    return first;
}

const struct assay_site *assay_first_broken(long *position, const struct assay_checksums *checksums,
                                            const struct assay_trace *trace, size_t chunk)
{
    const struct assay_site *first = NULL;
    *position = -1;
    for (size_t site = 0; site < checksums->site_count; site++) {
        uint32_t own = entry(checksums, trace, site, chunk % checksums->slots).broken;
        if ((own || entry(checksums, trace, site, checksums->slots).broken) &&
            assay_earlier(first, &checksums->sites[site]) != first) {
            first = &checksums->sites[site];
            *position = own ? (long)~own : -1;
        }
    }
    return first;
}
