#include "kernels/cpu/backward/backward.h"

/* The kinds that are left out are choices, or take no part in a pass with exact activations. */
const struct assay_backward_entry assay_backward_cpu[ASSAY_OP_LIMIT] = {
    [ASSAY_OP_GATHER] = {.launch = assay_rows_backward_cpu},
    [ASSAY_OP_NORM] = {.launch = assay_rows_backward_cpu},
    [ASSAY_OP_MATMUL] = {.launch = assay_matmul_backward_cpu},
    [ASSAY_OP_ACTIVATE] = {.launch = assay_rows_backward_cpu},
    [ASSAY_OP_HEADS] = {.launch = assay_rows_backward_cpu},
    [ASSAY_OP_ATTENTION] = {.launch = assay_attention_backward_cpu},
    [ASSAY_OP_SCORE] = {.launch = assay_rows_backward_cpu},
    [ASSAY_OP_ROUTE] = {.launch = assay_rows_backward_cpu},
    [ASSAY_OP_EXPERTS] = {.launch = assay_experts_backward_cpu},
    [ASSAY_OP_COMBINE] = {.launch = assay_rows_backward_cpu},
    [ASSAY_OP_CONVOLVE] = {.launch = assay_convolve_backward_cpu},
    [ASSAY_OP_DELTA] = {.launch = assay_delta_backward_cpu},
    [ASSAY_OP_HADAMARD] = {.launch = assay_rows_backward_cpu},
    [ASSAY_OP_SCAN] = {.launch = assay_scan_backward_cpu},
    [ASSAY_OP_DOTS] = {.launch = assay_rows_backward_cpu},
    [ASSAY_OP_INJECT] = {.launch = assay_rows_backward_cpu},
};
