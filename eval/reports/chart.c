#include "eval/reports/chart.h"

#include <math.h>
#include <string.h>

enum {
    LEFT = 52,
    RIGHT = 580,
    TOP = 12,
    BOTTOM = 260,
};

static const char *const colours[] = {"#3b7dd8", "#e08214", "#2a9d6b", "#a05cc0",
                                      "#b8a000", "#20a7b8", "#d4699e", "#8a7060",
                                      "#7a9a20", "#6670c8", "#888888"};
static const char alarm_colour[] = "#e02020";

struct point {
    size_t series;
    double x, y;
    bool alarm;
};

struct scales {
    double x_low, x_high, x_step, y_low, y_high; /* the last two are powers of ten */
};

void assay_chart_series(struct assay_chart *chart, const char *label)
{
    assay_buffer_append(&chart->labels, label, strlen(label) + 1);
    chart->series++;
}

void assay_chart_point(struct assay_chart *chart, double x, double kld, bool alarm)
{
    struct point point = {chart->series - 1, x, kld > 0 ? log10(kld) : NAN, alarm};
    if (fabs(x) < 1e15 && (alarm || isfinite(point.y)))
        assay_buffer_append(&chart->points, &point, sizeof point);
}

/* The step between ticks, in units of a power of ten, for a span of `units` such units. */
static double tick_multiple(double units)
{
    if (units > 40)
        return 10;
    if (units > 16)
        return 5;
    return units > 8 ? 2 : 1;
}

static struct scales scales_for(const struct assay_chart *chart, const struct point *points,
                                size_t count)
{
    double level = chart->floor > 0 ? log10(chart->floor) : NAN;
    struct scales s = {points->x, points->x, 0, level, level};
    for (const struct point *p = points; p < points + count; p++)
        s = (struct scales){fmin(s.x_low, p->x), fmax(s.x_high, p->x), 0, fmin(s.y_low, p->y),
                            fmax(s.y_high, p->y)};
    s.y_low = isfinite(s.y_low) ? floor(s.y_low - 0.02) : -1;
    s.y_high = isfinite(s.y_high) ? ceil(s.y_high + 0.02) : 0;

    double span = fmax(s.x_high - s.x_low, fmax(fabs(s.x_high) / 100, chart->whole_x ? 6 : 1e-3)),
           unit = pow(10, floor(log10(span / 6)));
    s.x_step = unit * tick_multiple(span / unit);
    s.x_low = floor(s.x_low / s.x_step) * s.x_step;
    s.x_high = fmax(ceil(s.x_high / s.x_step) * s.x_step, s.x_low + s.x_step);
    return s;
}

static double across(const struct scales *s, double x)
{
    return LEFT + (x - s->x_low) / (s->x_high - s->x_low) * (RIGHT - LEFT);
}

static double down(const struct scales *s, double y)
{
    return isfinite(y) ? BOTTOM - (y - s->y_low) / (s->y_high - s->y_low) * (BOTTOM - TOP) : TOP;
}

static void draw_axes(struct assay_buffer *out, const struct assay_chart *chart,
                      const struct scales *s)
{
    for (int power = (int)s->y_low; power <= (int)s->y_high; power++)
        assay_buffer_printf(out,
                            "<path d=\"M%d %.1fH%d\" stroke=\"#8884\"/><text x=\"%d\" y=\"%.1f\" "
                            "text-anchor=\"end\">%g</text>\n",
                            LEFT, down(s, power), RIGHT, LEFT - 6, down(s, power) + 4,
                            pow(10, power));
    for (int n = 0; n * s->x_step < s->x_high - s->x_low + s->x_step / 2; n++) {
        double x = s->x_low + n * s->x_step;
        assay_buffer_printf(out,
                            "<path d=\"M%.1f %dv5\" stroke=\"#888\"/><text x=\"%.1f\" y=\"%d\" "
                            "text-anchor=\"middle\">%g</text>\n",
                            across(s, x), BOTTOM, across(s, x), BOTTOM + 18, x);
    }
    assay_buffer_printf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
                        (LEFT + RIGHT) / 2, BOTTOM + 35, chart->x_name);
    if (chart->floor > 0)
        assay_buffer_printf(out,
                            "<path class=\"floor\" d=\"M%d %.1fH%d\" stroke=\"currentColor\" "
                            "stroke-dasharray=\"5 4\"/>\n",
                            LEFT, down(s, log10(chart->floor)), RIGHT);
}

/* Once the colours run out, dots are hollow and lines are dashed. */
static void draw_series(struct assay_document *document, const struct assay_chart *chart,
                        const struct scales *s, const struct point *first, const struct point *end,
                        const char *label)
{
    struct assay_buffer *out = &document->text;
    const char *colour = colours[first->series % ASSAY_COUNT(colours)];
    bool again = first->series >= ASSAY_COUNT(colours), joined = chart->joined && end - first > 1;
    assay_buffer_printf(out, "<g stroke=\"%s\" stroke-width=\"1.5\" fill=\"%s\"><title>", colour,
                        again || joined ? "none" : colour);
    assay_words(document, "%s", label);
    assay_buffer_puts(out, "</title>");
    if (joined)
        assay_buffer_printf(out, "<polyline %spoints=\"", again ? "stroke-dasharray=\"4 3\" " : "");
    int radius = first->series % 2 ? 3 : 5; /* neighbours often coincide */
    if (end - first > 40)
        radius = 1;
    for (const struct point *p = first; p < end; p++)
        if (joined)
            assay_buffer_printf(out, "%.1f,%.1f ", across(s, p->x), down(s, p->y));
        else
            assay_buffer_printf(out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"%d\"/>", across(s, p->x),
                                down(s, p->y), radius);
    assay_buffer_puts(out, joined ? "\"/></g>\n" : "</g>\n");
    for (const struct point *p = first; p < end; p++)
        if (p->alarm)
            assay_buffer_printf(
                out,
                "<circle class=\"alarm\" cx=\"%.1f\" cy=\"%.1f\" r=\"8\" fill=\"none\" "
                "stroke=\"%s\" stroke-width=\"2\"><title>%s %g</title></circle>\n",
                across(s, p->x), down(s, p->y), alarm_colour, chart->x_name, p->x);
}

static void draw(struct assay_document *document, const struct assay_chart *chart,
                 const struct point *points, size_t count)
{
    struct assay_buffer *out = &document->text;
    const struct scales scales = scales_for(chart, points, count);
    assay_buffer_printf(out,
                        "<figure><figcaption>%s</figcaption>\n<svg viewBox=\"0 0 600 300\" "
                        "role=\"img\" aria-label=\"%s\">\n",
                        chart->title, chart->title);
    draw_axes(out, chart, &scales);
    const char *label = chart->labels.data;
    const struct point *first = points, *end = points;
    for (size_t series = 0; series < chart->series;
         series++, label += strlen(label) + 1, first = end) {
        while (end < points + count && end->series == series)
            end++;
        if (end > first)
            draw_series(document, chart, &scales, first, end, label);
    }

    assay_buffer_puts(out, "</svg><ul>");
    label = chart->labels.data;
    for (size_t series = 0; series < chart->series; series++, label += strlen(label) + 1) {
        assay_buffer_printf(out, "<li><span style=\"color:%s\">%s</span> ",
                            colours[series % ASSAY_COUNT(colours)],
                            series < ASSAY_COUNT(colours) ? "&#9679;" : "&#9675;");
        assay_words(document, "%s", label);
        assay_buffer_puts(out, "</li>");
    }
    if (chart->floor > 0)
        assay_buffer_printf(
            out, "<li>- - the floor</li><li><span style=\"color:%s\">&#9711;</span> failed</li>",
            alarm_colour);
    assay_buffer_puts(out, "</ul></figure>\n");
}

void assay_chart_draw(struct assay_document *document, struct assay_chart *chart)
{
    document->text.failed |= chart->labels.failed || chart->points.failed;
    if (document->medium == ASSAY_HTML && chart->points.size && !document->text.failed)
        draw(document, chart, (const struct point *)chart->points.data,
             chart->points.size / sizeof(struct point));
    assay_buffer_free(&chart->labels);
    assay_buffer_free(&chart->points);
}
