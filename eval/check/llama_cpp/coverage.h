/* What the probe replayed in all the runs of a check of a llama.cpp build, and the precision that
 * the build gives up by design. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_COVERAGE_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_COVERAGE_H

#include "base/json.h"
#include "engine/activations.h"
#include "probe/protocol.h"

/* The totals have the form of a probe's page. Add a page only after assay_probe_sanitize. */
void assay_coverage_add(struct assay_probe_page *totals, const struct assay_probe_page *page);

/* How activations are rounded by the back end that has done most of the matmuls. */
enum assay_activation_rounding assay_activations_seen(const struct assay_probe_page *page);

/* Whether a replay has seen cuBLAS sum a matmul of F16 weights in fp16. */
bool assay_cublas_sums_seen(const struct assay_probe_page *page);

/* The largest typical relative error among the matmuls' roundings that ASSAY_LIKE_LLAMA lacks.
 * With `attention`, every rounding in attention counts too. */
double assay_unimitated_cost(const struct assay_probe_page *totals, bool attention);

/* The members `replay`, `precision`, `backends` and `kernels` of a result. */
json_t *assay_coverage_json(const struct assay_probe_page *totals);

/* Adds a line for what could not be judged or named. */
void assay_list_gaps(json_t *not_covered, const struct assay_probe_page *totals);

#endif
