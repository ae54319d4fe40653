#include "eval/reports/candidates.h"

enum {
    SHORT_NAME = 24 /* bytes, up to which a table leaves names whole */
};

static bool any_has(const json_t *candidates, const char *name)
{
    const json_t *candidate;
    size_t index;
    json_array_foreach (candidates, index, candidate)
        if (assay_json_member(candidate, name))
            return true;
    return false;
}

static bool any_is_checked(const json_t *candidates)
{
    const json_t *candidate;
    size_t index;
    json_array_foreach (candidates, index, candidate)
        if (strcmp(assay_json_text(candidate, "check", "not-run"), "not-run") != 0)
            return true;
    return false;
}

struct assay_labels assay_table_labels(const struct assay_document *document,
                                       const json_t *candidates)
{
    const struct assay_labels labels = assay_shorten_names(candidates);
    const json_t *candidate;
    size_t index;
    json_array_foreach (candidates, index, candidate)
        if (document->medium != ASSAY_MARKDOWN && labels.start.size &&
            strlen(text_of(candidate, "name")) > SHORT_NAME)
            return labels;
    return (struct assay_labels){0};
}

/* Lists each cache's size once. False if a cache has several, as it has in different models. */
static bool list_cache_sizes(struct assay_buffer *out, const json_t *candidates)
{
    json_t *seen = json_object(), *candidate;
    size_t index;
    bool agree = true;
    json_array_foreach (candidates, index, candidate) {
        json_t *bytes = assay_json_member(candidate, "kv_bytes_per_token");
        const json_t *earlier = json_object_get(seen, text_of(candidate, "kv"));
        if (bytes && earlier)
            agree &= json_equal(bytes, earlier);
        if (!bytes || earlier)
            continue;
        json_object_set(seen, text_of(candidate, "kv"), bytes);
        assay_buffer_printf(out, "%s%.0f in %s", out->size ? ", " : "", json_number_value(bytes),
                            text_of(candidate, "kv"));
    }
    json_decref(seen);
    return agree;
}

/* The columns that only some tables have. */
struct extras {
    bool cache_size, drafts, rounded, ranked, checked;
};

static void add_header(struct assay_document *document, struct extras has)
{
    assay_table_begin(document, "llrrrrrrr",
                      "file|cache|size|mean KLD|+/- (95%)|99% KLD|same top|PPL|bits");
    if (has.drafts)
        assay_column(document, 'r', "MTP agreement");
    if (has.rounded)
        assay_column(document, 'r', "KLD with imitated rounding");
    if (has.ranked)
        assay_column(document, 'r', "times the best");
    if (has.cache_size)
        assay_column(document, 'r', "cache bytes a token");
    if (has.checked)
        assay_column(document, 'l', "check");
}

static void add_row(struct assay_document *document, const json_t *candidate, const char *name,
                    struct extras has)
{
    assay_cell(document, "%s", name);
    assay_cell(document, "%s", assay_json_text(candidate, "kv", "n/a"));
    size_cell(document, candidate, "bytes");
    number_cell(document, "%.6f", candidate, "kld_mean");
    assay_number_cell(document, "%.6f", assay_kld_margin(candidate));
    number_cell(document, "%.4f", candidate, "kld_p99");
    assay_number_cell(document, "%.1f%%", 100 * assay_json_real(candidate, "same_top"));
    number_cell(document, "%.4f", candidate, "ppl");
    number_cell(document, "%.2f", candidate, "bits_per_weight");
    if (has.drafts)
        assay_number_cell(document, "%.1f%%", 100 * assay_mtp_agreement(candidate));
    const json_t *imitation = json_object_get(candidate, "llama");
    if (has.rounded)
        number_cell(document, "%.6f", imitation,
                    json_object_get(imitation, "whole_text_kld") ? "whole_text_kld" : "kld_mean");
    if (has.ranked)
        number_cell(document, "%.2f", candidate, "best_ratio");
    if (has.cache_size)
        number_cell(document, "%.0f", candidate, "kv_bytes_per_token");
    if (has.checked)
        assay_cell(document, "%s", assay_json_text(candidate, "check", "n/a"));
}

void assay_tabulate_candidates(struct assay_document *document, const json_t *candidates)
{
    struct assay_buffer sizes = {0};
    const struct assay_labels labels = assay_table_labels(document, candidates);
    const struct extras has = {.cache_size = !list_cache_sizes(&sizes, candidates),
                               .drafts = any_has(candidates, "mtp"),
                               .rounded = any_has(candidates, "llama"),
                               .ranked = any_has(candidates, "best_ratio"),
                               .checked = any_is_checked(candidates)};
    const json_t *candidate;
    size_t index;
    char name[LABEL_BYTES];
    if (labels.start.size)
        assay_paragraph(document, "Each file is %.*s*%s:", (int)labels.start.size,
                        labels.start.data, labels.drops_ending ? ".gguf" : "");
    add_header(document, has);
    json_array_foreach (candidates, index, candidate)
        add_row(document, candidate, assay_short_name(name, labels, candidate), has);
    assay_table_end(document);
    const json_t *imitation = json_object_get(json_array_get(candidates, 0), "llama");
    if (json_object_get(imitation, "whole_text_kld"))
        assay_paragraph(document,
                        "The KLD with imitated rounding is estimated from the first %zu chunks.",
                        length_of(imitation, "chunks"));
    if (!has.cache_size && sizes.size)
        assay_paragraph(document, "Bytes of cache for a token: %s.", sizes.data);
    assay_buffer_free(&sizes);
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
