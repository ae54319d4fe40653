#include "eval/reports/verdicts.h"

#include <math.h>
#include <string.h>

#include "eval/reports/builds.h"
#include "eval/reports/cells.h"
#include "eval/reports/chart.h"

enum {
    MOST_LINES = 8 /* of findings */
};

static size_t count_with(const json_t *sweep, const char *member, const char *value)
{
    const json_t *chunk;
    size_t index, count = 0;
    json_array_foreach (json_object_get(sweep, "chunks"), index, chunk)
        count += strcmp(text_of(chunk, member), value) == 0;
    return count;
}

static void chart_chunks(struct assay_document *document, const json_t *check, const char *name)
{
    struct assay_chart chart = {.title = "Mean KLD of each chunk, and the floor",
                                .x_name = "chunk",
                                .floor = assay_json_real(check, "floor"),
                                .whole_x = true};
    const json_t *chunk;
    size_t index;
    assay_chart_series(&chart, name);
    json_array_foreach (json_object_get(check, "chunks"), index, chunk)
        assay_chart_point(&chart, assay_json_real(chunk, "index"),
                          assay_json_real(chunk, "kld_mean"),
                          assay_listed(text_of(chunk, "verdict"),
                                       (const char *const[]){"collapse", "drift", NULL}));
    assay_chart_draw(document, &chart);
}

/* The ratio that decides, which leaves out the worst tokens. Only a build's check records it. */
static double floor_ratio(const json_t *chunk, const json_t *sweep)
{
    return json_object_get(chunk, "floor_ratio")
               ? assay_json_real(chunk, "floor_ratio")
               : assay_json_real(chunk, "kld_mean") / assay_json_real(sweep, "floor");
}

static const char *judge_name(const json_t *chunk, const json_t *check)
{
    if (strcmp(text_of(chunk, "judge"), "cpu") == 0)
        return "CPU";
    if (strcmp(text_of(chunk, "judge"), "replay") == 0)
        return "replay";
    return json_object_get(check, "subject") ? "our GPU" : "plain path";
}

/* What follows the verdict of a chunk that was replayed and is ok. */
static const char *replay_remark(const json_t *chunk)
{
    if (assay_json_member(chunk, "kld_same_experts"))
        return ", cleared by replay and with the same experts";
    return json_is_true(json_object_get(chunk, "suspect")) ? ", cleared by replay" : ", replayed";
}

/* Leaves out the chunks that the CPU did not judge, unless there is more to say of them. */
static void tabulate_chunks(struct assay_document *document, const json_t *check)
{
    const json_t *chunk;
    size_t index;
    assay_table_begin(document, "rlrrrrl",
                      "chunk|judge|perplexity|CPU perplexity|mean KLD|times the floor|verdict");
    json_array_foreach (json_object_get(check, "chunks"), index, chunk) {
        bool on_cpu = strcmp(text_of(chunk, "judge"), "cpu") == 0,
             ok = strcmp(text_of(chunk, "verdict"), "ok") == 0;
        bool replayed = json_is_true(json_object_get(chunk, "replayed"));
        if (!*text_of(chunk, "judge") || (!on_cpu && ok && !replayed))
            continue;
        number_cell(document, "%.0f", chunk, "index");
        assay_cell(document, "%s", judge_name(chunk, check));
        number_cell(document, "%.4f", chunk, "ppl");
        number_cell(document, "%.4f", chunk, "baseline_ppl");
        number_cell(document, "%.2e", chunk, "kld_mean");
        assay_number_cell(document, "%.1f", floor_ratio(chunk, check));
        assay_cell(document, "%s%s", text_of(chunk, "verdict"),
                   ok && replayed ? replay_remark(chunk) : "");
    }
    assay_table_end(document);
}

static void tabulate_sweeps(struct assay_document *document, const json_t *check)
{
    const json_t *sweep, *kernels = json_object_get(check, "kernels");
    size_t index;
    assay_table_begin(document, "lrrrrl",
                      "sweep|chunks|mean KLD|floor|most times the floor|verdict");
    json_array_foreach (json_object_get(check, "sweeps"), index, sweep) {
        const char *verdict = "ok";
        const json_t *chunk;
        size_t at;
        double ratio = NAN;
        json_array_foreach (json_object_get(sweep, "chunks"), at, chunk)
            ratio = fmax(ratio, floor_ratio(chunk, sweep));
        for (const char *const *worse = (const char *const[]){"not-run", "drift", "collapse", NULL};
             *worse; worse++)
            if (count_with(sweep, "verdict", *worse))
                verdict = *worse;
        assay_cell(document, "%s%s", text_of(sweep, "name"),
                   json_is_true(json_object_get(sweep, "alone")) ? ", and each alone" : "");
        assay_cell(document, "%zu", length_of(sweep, "chunks"));
        number_cell(document, "%.2e", sweep, "kld_mean");
        number_cell(document, "%.2e", sweep, "floor");
        assay_number_cell(document, "%.1f", ratio);
        assay_cell(document, "%s", verdict);
    }
    assay_table_end(document);
    if (!json_object_get(kernels, "never_ran"))
        return;
    list_names(document, "Kernels that ran", json_object_get(kernels, "ran"));
    list_names(document, "Kernels that never ran", json_object_get(kernels, "never_ran"));
}

enum storage {
    FP16_WEIGHT,
    FP16_UNGUARDED,
    FP16_GUARDED,
    WIDER_TYPE
};

static enum storage storage_of(const json_t *tensor)
{
    if (strcmp(text_of(tensor, "type"), "F16") != 0)
        return WIDER_TYPE;
    if (strcmp(text_of(tensor, "op"), "decode") == 0)
        return FP16_WEIGHT;
    return json_is_true(json_object_get(tensor, "guarded")) ? FP16_GUARDED : FP16_UNGUARDED;
}

/* The tensor of each kind that comes nearest to the limit. The JSON has them all. */
static void tabulate_headroom(struct assay_document *document, const json_t *check)
{
    static const char *const kinds[] = {
        [FP16_WEIGHT] = "a weight in fp16",
        [FP16_UNGUARDED] = "fp16, unguarded",
        [FP16_GUARDED] = "fp16, guarded",
        [WIDER_TYPE] = "a wider type",
    };
    const json_t *tightest[ASSAY_COUNT(kinds)] = {NULL}, *tensor;
    size_t index;
    json_array_foreach (json_object_get(check, "headroom"), index, tensor) {
        const enum storage kind = storage_of(tensor);
        if (!tightest[kind] ||
            assay_json_real(tensor, "peak") > assay_json_real(tightest[kind], "peak"))
            tightest[kind] = tensor;
    }
    if (!length_of(check, "headroom"))
        return;
    assay_table_begin(document, "lrlrr",
                      "held as|layer|tensor nearest to fp16's limit|largest value|headroom");
    for (size_t kind = 0; kind < ASSAY_COUNT(kinds); kind++) {
        if (!tightest[kind])
            continue;
        assay_cell(document, "%s", kinds[kind]);
        number_cell(document, "%.0f", tightest[kind], "layer");
        assay_cell(document, "%s", text_of(tightest[kind], "tensor"));
        number_cell(document, "%.1f", tightest[kind], "peak");
        number_cell(document, "%.2fx", tightest[kind], "headroom");
    }
    assay_table_end(document);
}

static bool are_alike(const json_t *a, const json_t *b)
{
    return json_equal(json_object_get(a, "kernel"), json_object_get(b, "kernel")) &&
           json_equal(json_object_get(a, "op"), json_object_get(b, "op")) &&
           (!json_object_get(a, "backend") ||
            json_equal(json_object_get(a, "backend"), json_object_get(b, "backend")));
}

/* The first finding in each kernel stands for the rest. A finding's summary comes after
 * its reason. */
static void list_findings(struct assay_document *document, const json_t *check)
{
    const json_t *findings = json_object_get(check, "findings"), *finding, *other;
    size_t index, at, lines = 0;
    json_array_foreach (findings, index, finding) {
        size_t earlier = 0, later = 0;
        json_array_foreach (findings, at, other) {
            earlier += at < index && are_alike(finding, other);
            later += at > index && are_alike(finding, other);
            if (earlier)
                break;
        }
        /* Once a build's fault is traced, chunks that failed only by KLD add nothing. */
        const bool is_untraced =
            index > 0 && json_is_null(json_object_get(finding, "backend")) &&
            !assay_json_member(finding, "layer") &&
            assay_json_member(json_array_get(findings, 0), "upstream_report") &&
            strcmp(text_of(finding, "cause"), "unexplained") == 0;
        if (earlier || is_untraced || lines++ >= MOST_LINES)
            continue;
        struct assay_buffer reason = {0};
        const char *evidence = assay_json_text(finding, "evidence", NULL);
        assay_buffer_printf(&reason, "With %s: %s.", text_of(finding, "sweep"),
                            text_of(finding, "reason"));
        if (later)
            assay_buffer_printf(&reason, " %zu more %s likewise.", later,
                                later == 1 ? "chunk fails" : "chunks fail");
        if (assay_json_member(finding, "upstream_report"))
            assay_append_evidence(&reason, finding);
        else if (evidence && assay_ends_with(evidence, ".op"))
            assay_buffer_printf(&reason, " To run it alone: assay selftest --replay %s", evidence);
        else if (evidence)
            assay_buffer_printf(&reason, " The core dump is %s", evidence);
        assay_paragraph(document, "%s", reason.failed ? "" : reason.data);
        assay_paragraph(document, "%s", text_of(finding, "summary"));
        assay_buffer_free(&reason);
    }
}

void assay_report_verdicts(struct assay_document *document, const json_t *check, const char *model,
                           const char *kv)
{
    const char *verdict = text_of(check, "verdict");
    bool is_build = json_object_get(check, "subject");
    char remark[128];
    const bool has_run = !is_build ||
                         count_with(check, "verdict", "not-run") < length_of(check, "chunks"),
               has_kld = has_run && !count_with(check, "judge", "replay");
    if (has_kld)
        chart_chunks(document, check, model);
    if (document->medium == ASSAY_HTML)
        assay_fold_begin(document, "The chunks in detail");
    if (has_run)
        tabulate_chunks(document, check);
    tabulate_headroom(document, check);
    if (length_of(check, "sweeps"))
        tabulate_sweeps(document, check);
    assay_fold_end(document);

    const char *outcome = "Incomplete";
    if (strcmp(verdict, "pass") == 0)
        outcome = "Pass";
    else if (strcmp(verdict, "fail") == 0)
        outcome = "Fail";
    assay_report_replay(document, check);
    if (is_build)
        snprintf(remark, sizeof remark, "That floor has the roundings of %.32s.",
                 text_of(check, "floor_activations"));
    else
        snprintf(remark, sizeof remark, "Suspects: %g, of which replay cleared %g.",
                 assay_json_real(check, "suspects"), assay_json_real(check, "cleared"));
    if (has_kld)
        assay_paragraph(document,
                        "%s: %s with the %s cache. Of %zu chunks, the CPU judged %zu and %s %zu; "
                        "%zu were not run. "
                        "Mean KLD from the baseline is %.2e, and the floor is %.2e. %s",
                        outcome, model, kv, length_of(check, "chunks"),
                        count_with(check, "judge", "cpu"),
                        is_build ? "our GPU" : "the device's plain path",
                        count_with(check, "judge", is_build ? "gpu" : "plain"),
                        count_with(check, "verdict", "not-run"), assay_json_real(check, "kld_mean"),
                        assay_json_real(check, "floor"), remark);
    else
        assay_paragraph(document, "%s: %s with the %s cache, %s.", outcome, model, kv,
                        has_run ? "by replay alone" : "which finished no chunk");
    list_findings(document, check);
}
