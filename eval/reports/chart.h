/* Charts of KLD, on a logarithmic scale, as SVG. Only an HTML report has them. */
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

/* Starts a series, to which the points that follow belong. */
void assay_chart_series(struct assay_chart *chart, const char *label);

/* An `alarm` is ringed. A point that the scale cannot show is put at the top if it is an alarm, and
 * is otherwise left out. */
void assay_chart_point(struct assay_chart *chart, double x, double kld, bool alarm);

/* Draws the chart, unless it has no points, and frees it. */
void assay_chart_draw(struct assay_document *document, struct assay_chart *chart);

#endif
