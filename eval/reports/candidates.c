#include "eval/reports/candidates.h"

#include "eval/reports/cells.h"
#include "eval/reports/chart.h"

static bool any_has(const json_t *candidates, const char *name)
{
    const json_t *candidate;
    size_t index;
    json_array_foreach (candidates, index, candidate)
        if (assay_json_member(candidate, name))
            return true;
    return false;
}

static bool varies(const json_t *candidates, const char *name)
{
    const json_t *candidate, *first = assay_json_member(json_array_get(candidates, 0), name);
    size_t index;
    json_array_foreach (candidates, index, candidate)
        if (assay_json_member(candidate, name) &&
            !json_equal(json_object_get(candidate, name), first))
            return true;
    return false;
}

static void bytes_cell(struct assay_document *document, const json_t *object, const char *name)
{
    char size[32];
    double bytes = assay_json_real(object, name);
    assay_cell(document, "%s", isfinite(bytes) ? assay_format_bytes(size, bytes) : "n/a");
}

void assay_tabulate_candidates(struct assay_document *document, const json_t *candidates)
{
    bool imitated = any_has(candidates, "llama"), checked = any_has(candidates, "check");
    const bool ranked = any_has(candidates, "best_ratio"), drafts = any_has(candidates, "mtp");
    char alignment[16], headers[256];
    const json_t *candidate;
    size_t index;
    const char *extra = "";
    if (imitated)
        extra = "|KLD as llama.cpp runs it";
    else if (ranked)
        extra = "|times the best";
    snprintf(alignment, sizeof alignment, "llrrrrrrrr%s%s%s", drafts ? "r" : "",
             imitated || ranked ? "r" : "", checked ? "l" : "");
    snprintf(headers, sizeof headers,
             "file|cache|size|bits|cache bytes a token|perplexity|%s|+/- (95%%)|99%% KLD|same "
             "top%s%s|check",
             imitated ? "KLD, weights alone" : "mean KLD", drafts ? "|MTP agreement" : "", extra);
    assay_table_begin(document, alignment, headers);
    json_array_foreach (candidates, index, candidate) {
        assay_cell(document, "%s", text_of(candidate, "name"));
        assay_cell(document, "%s", assay_json_text(candidate, "kv", "n/a"));
        bytes_cell(document, candidate, "bytes");
        number_cell(document, "%.2f", candidate, "bits_per_weight");
        number_cell(document, "%.0f", candidate, "kv_bytes_per_token");
        number_cell(document, "%.4f", candidate, "ppl");
        number_cell(document, "%.6f", candidate, "kld_mean");
        assay_number_cell(document, "%.6f",
                          (end_of(candidate, "kld_ci", 1) - end_of(candidate, "kld_ci", 0)) / 2);
        number_cell(document, "%.4f", candidate, "kld_p99");
        assay_number_cell(document, "%.1f%%", 100 * assay_json_real(candidate, "same_top"));
        if (drafts)
            assay_number_cell(document, "%.1f%%", 100 * assay_mtp_agreement(candidate));
        if (imitated)
            number_cell(document, "%.6f", json_object_get(candidate, "llama"), "kld_mean");
        else if (ranked)
            number_cell(document, "%.2f", candidate, "best_ratio");
        if (checked)
            assay_cell(document, "%s", assay_json_text(candidate, "check", "n/a"));
    }
    assay_table_end(document);
}

static void chart_against(struct assay_document *document, const json_t *candidates,
                          struct assay_chart chart, const char *member, double unit)
{
    const json_t *candidate;
    size_t index;
    char label[LABEL_BYTES];
    json_array_foreach (candidates, index, candidate) {
        assay_chart_series(&chart, label_of(label, candidate));
        assay_chart_point(&chart, assay_json_real(candidate, member) / unit,
                          assay_json_real(candidate, "kld_mean"), false);
    }
    assay_chart_draw(document, &chart);
}

void assay_report_candidates(struct assay_document *document, const json_t *candidates)
{
    bool caches = varies(candidates, "kv_bytes_per_token");
    assay_tabulate_candidates(document, candidates);
    if (!caches || varies(candidates, "bytes"))
        chart_against(
            document, candidates,
            (struct assay_chart){.title = "Mean KLD against size", .x_name = "file size in MiB"},
            "bytes", 1 << 20);
    if (caches)
        chart_against(document, candidates,
                      (struct assay_chart){.title = "Mean KLD against the cache's size",
                                           .x_name = "KiB a token"},
                      "kv_bytes_per_token", 1 << 10);
}

struct standing {
    double kld;
    size_t index;
};

static int compare_standings(const void *left, const void *right)
{
    const struct standing *a = left, *b = right;
    if (a->kld != b->kld)
        return a->kld < b->kld ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* The rank of each by its KLD, those without one last. NULL if memory ran out. */
static size_t *rank_candidates(const json_t *candidates)
{
    const size_t count = json_array_size(candidates);
    struct standing *standings = calloc(count, sizeof *standings);
    if (!standings)
        return NULL;
    size_t *ranks = calloc(count, sizeof *ranks);
    if (ranks) {
        for (size_t i = 0; i < count; i++)
            standings[i] = (struct standing){
                fmin(assay_json_real(json_array_get(candidates, i), "kld_mean"), INFINITY), i};
        qsort(standings, count, sizeof *standings, compare_standings);
        for (size_t rank = 0; rank < count; rank++)
            ranks[standings[rank].index] = rank;
    }
    free(standings);
    return ranks;
}

/* Of a pair that are neighbours in `ranks`, the better's rank; else the number of candidates. */
static size_t place_of(const json_t *pair, const size_t *ranks, size_t count)
{
    const size_t a = ranks[assay_json_size(pair, "a", count - 1)],
                 b = ranks[assay_json_size(pair, "b", count - 1)];
    return a + 1 == b || b + 1 == a ? assay_min(a, b) : count;
}

static void add_comparison(struct assay_document *document, const json_t *candidates,
                           const json_t *pair, const size_t *ranks)
{
    const size_t last = json_array_size(candidates) - 1, a = assay_json_size(pair, "a", last),
                 b = assay_json_size(pair, "b", last);
    const bool swapped = ranks[b] < ranks[a];
    char label[LABEL_BYTES];
    assay_cell(document, "%s", label_of(label, json_array_get(candidates, swapped ? b : a)));
    assay_cell(document, "%s",
               strcmp(text_of(pair, "verdict"), "can't tell") == 0 ? "can't tell" : "better");
    assay_cell(document, "%s", label_of(label, json_array_get(candidates, swapped ? a : b)));
    assay_number_cell(document, "%.6f", fabs(assay_json_real(pair, "kld_difference")));
    assay_number_cell(document, "%.6f", (end_of(pair, "ci", 1) - end_of(pair, "ci", 0)) / 2);
}

void assay_report_ranking(struct assay_document *document, const json_t *result)
{
    const json_t *candidates = candidates_of(result), *pair;
    const size_t count = json_array_size(candidates);
    if (!length_of(result, "comparisons") || count < 2)
        return;
    size_t index, *ranks = rank_candidates(candidates);
    const json_t **neighbours = calloc(count + 1, sizeof(const json_t *));
    if (!ranks || !neighbours) {
        document->text.failed = true;
        goto done;
    }
    json_array_foreach (json_object_get(result, "comparisons"), index, pair)
        neighbours[place_of(pair, ranks, count)] = pair;
    assay_table_begin(document, "lllrr", "candidate|is|than the next best|by a KLD of|+/- (95%)");
    for (size_t rank = 0; rank < count; rank++)
        if (neighbours[rank])
            add_comparison(document, candidates, neighbours[rank], ranks);
    assay_table_end(document);
done:
    free((void *)neighbours);
    free(ranks);
}

void assay_report_profiles(struct assay_document *document, const json_t *candidates)
{
    struct assay_chart chunks = {
        .title = "Mean KLD of each chunk", .x_name = "chunk", .joined = true, .whole_x = true};
    struct assay_chart positions = {.title = "Mean KLD by position in the context",
                                    .x_name = "position",
                                    .joined = true,
                                    .whole_x = true};
    const json_t *candidate, *item;
    size_t index, at;
    char label[LABEL_BYTES];
    json_array_foreach (candidates, index, candidate) {
        assay_chart_series(&chunks, label_of(label, candidate));
        assay_chart_series(&positions, label);
        json_array_foreach (json_object_get(candidate, "chunks"), at, item)
            assay_chart_point(&chunks, assay_json_real(item, "index"),
                              assay_json_real(item, "kld_mean"),
                              !assay_json_member(item, "kld_mean"));
        json_array_foreach (json_object_get(candidate, "by_position"), at, item)
            assay_chart_point(&positions,
                              (assay_json_real(item, "first") + assay_json_real(item, "last")) / 2,
                              assay_json_real(item, "kld_mean"), false);
    }
    assay_chart_draw(document, &chunks);
    assay_chart_draw(document, &positions);
}

static void tabulate_means(struct assay_document *document, const json_t *candidate)
{
    static const struct {
        const char *label, *value, *error;
        bool of_delta;
    } rows[] = {
        {"perplexity", "ppl", "ppl_se", false},
        {"the base's perplexity", "base_ppl", "base_ppl_se", false},
        {"their difference", "ppl_difference", "ppl_difference_se", false},
        {"their ratio", "ppl_ratio", "ppl_ratio_se", false},
        {"its logarithm", "log_ppl_ratio", "log_ppl_ratio_se", false},
        {"correlation of log p", "log_ppl_correlation", "", false},
        {"mean KLD", "kld_mean", "kld_se", false},
        {"mean change in p", "mean", "se", true},
        {"RMS change in p", "rms", "rms_se", true},
        {"same top token", "same_top", "same_top_se", false},
    };
    assay_table_begin(document, "lrr", "statistic|value|standard error");
    for (size_t i = 0; i < ASSAY_COUNT(rows); i++) {
        const json_t *object = rows[i].of_delta ? json_object_get(candidate, "delta_p") : candidate;
        assay_cell(document, "%s", rows[i].label);
        number_cell(document, "%.6f", object, rows[i].value);
        number_cell(document, "%.6f", object, rows[i].error);
    }
    assay_table_end(document);
}

void assay_report_details(struct assay_document *document, const json_t *candidate)
{
    json_t *percentiles = json_object_get(candidate, "kld_percentiles"), *item;
    const char *name;
    size_t index;
    tabulate_means(document, candidate);
    assay_table_begin(document, "rrr", "percentile|KLD|change in p");
    json_object_foreach (percentiles, name, item) {
        assay_cell(document, "%s", name);
        number_cell(document, "%.6f", percentiles, name);
        number_cell(document, "%.5f",
                    json_object_get(json_object_get(candidate, "delta_p"), "percentiles"), name);
    }
    assay_table_end(document);

    if (!length_of(candidate, "worst_tokens"))
        return;
    assay_table_begin(document, "rrrrrl",
                      "chunk|position|KLD|base's p|p|the worst tokens, and the text around them");
    json_array_foreach (json_object_get(candidate, "worst_tokens"), index, item) {
        number_cell(document, "%.0f", item, "chunk");
        number_cell(document, "%.0f", item, "position");
        number_cell(document, "%.4f", item, "kld");
        number_cell(document, "%.4f", item, "base_p");
        number_cell(document, "%.4f", item, "p");
        assay_cell(document, "%s\u00ab%s\u00bb%s", text_of(item, "before"), text_of(item, "token"),
                   text_of(item, "after"));
    }
    assay_table_end(document);
}
