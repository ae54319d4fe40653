#include "eval/supervisor/link.h"

struct assay_device_facts assay_facts_of(const struct assay_backend *backend)
{
    struct assay_device_facts facts = {.tile_rows = backend->limits.tile_rows,
                                       .vector_rows = backend->vector_rows,
                                       .kernel_count = backend->kernel_count};
    memcpy(facts.name, backend->name, sizeof facts.name);
    memcpy(facts.device, backend->device, sizeof facts.device);
    memcpy(facts.driver, backend->driver, sizeof facts.driver);
    memcpy(facts.key_edges, backend->key_edges, sizeof facts.key_edges);
    for (size_t i = 0; i < backend->kernel_count; i++)
        memcpy(facts.kernels[i], backend->kernels[i].name, sizeof facts.kernels[i]);
    return facts;
}
