/* Charts of KLD, on a logarithmic scale, as SVG. Only a page has them. */
#ifndef ASSAY_EVAL_REPORTS_CHART_H
#define ASSAY_EVAL_REPORTS_CHART_H

#include "eval/reports/document.h"

/* Set the first part, and leave the rest zeros. */
struct assay_chart {
    const char *title, *x_name;
    bool joined;  /* lines rather than dots */
    double floor; /* drawn as a rule, if it is above 0 */
    bool whole_x; /* only whole numbers mean anything */

    struct assay_buffer labels, points;
    size_t series;
};

/* The points that follow are this one's. */
void assay_chart_series(struct assay_chart *chart, const char *label);

/* An `alarm` is ringed. One that the scale cannot show is put at its top if it is an alarm, and
 * else left out. */
void assay_chart_point(struct assay_chart *chart, double x, double kld, bool alarm);

/* Also frees it. A chart with no points is left out. */
void assay_chart_draw(struct assay_document *document, struct assay_chart *chart);

#endif
