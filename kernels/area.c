#include "kernels/area.h"

#include "base/memory.h"

int assay_area_reserve(struct assay_area *area, struct assay_backend *backend, size_t bytes,
                       struct assay_error *err)
{
    if (area->data && bytes <= area->bytes)
        return 0;
    assay_area_release(area, backend);
    area->data = assay_claim(backend, bytes, err);
    area->bytes = area->data ? bytes : 0;
    return area->data ? 0 : -1;
}

int assay_area_fill(struct assay_area *area, struct assay_backend *backend, const void *host,
                    size_t bytes, struct assay_error *err)
{
    if (assay_area_reserve(area, backend, bytes, err) != 0)
        return -1;
    backend->upload(backend, area->data, host, bytes);
    return 0;
}

void assay_area_release(struct assay_area *area, struct assay_backend *backend)
{
    assay_release(backend, area->data, area->bytes);
    *area = (struct assay_area){0};
}

struct assay_view assay_view_of(const struct assay_type *type, size_t rows, size_t cols)
{
    return (struct assay_view){.type = type,
                               .rows = rows,
                               .cols = cols,
                               .stride = assay_round_up(assay_row_bytes(type, cols), 128)};
}
