#include "eval/drafts.h"

#include <math.h>

#include "eval/members.h"
#include "eval/statistics.h"

json_t *assay_drafts_json(const struct assay_score *scores, size_t count)
{
    const struct assay_means means = assay_means(scores, count);
    json_t *object = json_object();
    assay_result_set_real(object, "agreement", means.same_top);
    assay_result_set_real(object, "agreement_se",
                          sqrt(means.same_top * (1 - means.same_top) / ((double)count - 1)));
    assay_result_set_real(object, "kld_mean", means.kld);
    assay_result_set_real(object, "ppl", means.ppl);
    return object;
}
