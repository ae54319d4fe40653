#include "kernels/audit/cases.h"

#include "kernels/audit/listing.h"

int assay_list_cases(struct assay_buffer *cases, struct assay_backend *backend,
                     struct assay_error *err)
{
    static const unsigned switches[] = {
        0, ASSAY_SPLIT_KV, ASSAY_FLASH, ASSAY_FUSION, ASSAY_CHUNKED, ASSAY_TENSOR_CORES};
    for (size_t i = 0; i < ASSAY_COUNT(switches); i++) {
        struct assay_listing list = {cases, backend, switches[i]};
        for (enum assay_op_kind kind = 0; kind < ASSAY_OP_LIMIT; kind++)
            assay_ops[kind]->list_cases(&list);
    }
    for (enum assay_op_kind kind = 0; kind < ASSAY_OP_LIMIT; kind++)
        if (backend->backward[kind].launch)
            assay_list_backward_cases(cases, backend, kind);
    return assay_buffer_check(cases, err);
}
