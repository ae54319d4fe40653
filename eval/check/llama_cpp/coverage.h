/* What the probe replayed in all the runs of a check, and the precision that the build gave up. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_COVERAGE_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_COVERAGE_H

#include "base/json.h"
#include "engine/activations.h"
#include "probe/protocol.h"

/* The totals are kept as one more page. Add only a page that has been settled. */
void assay_coverage_add(struct assay_probe_page *totals, const struct assay_probe_page *page);

/* The roundings of the back end that has done most of the multiplying. */
enum assay_activation_rounding assay_activations_seen(const struct assay_probe_page *page);

/* The largest typical relative error of a kind of rounding that the floor does not imitate, in
 * matmuls; and with `attention`, of any in attention too. */
double assay_unimitated_cost(const struct assay_probe_page *totals, bool attention);

/* The members `replay`, `precision`, `backends` and `kernels` of a result. */
json_t *assay_coverage_json(const struct assay_probe_page *totals);

/* Adds a line for what could not be judged or named. */
void assay_list_gaps(json_t *not_covered, const struct assay_probe_page *totals);

#endif
