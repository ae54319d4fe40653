#include "eval/reports/failures.h"

#include "eval/reports/cells.h"

void assay_add_failure(json_t *result, const char *name, const struct assay_error *failure)
{
    json_array_append_new(json_object_get(result, "failures"),
                          json_pack("{so si ss}", "name", assay_json_string(assay_string_of(name)),
                                    "status", (int)failure->status, "error", failure->message));
}

struct assay_error assay_failure_in(const json_t *object)
{
    struct assay_error failure;
    assay_describe(&failure,
                   (enum assay_status)assay_json_size(object, "status", ASSAY_MACHINE_FAILED), "%s",
                   text_of(object, "error"));
    return failure;
}

int assay_require_success(const json_t *result, struct assay_error *err)
{
    const json_t *worst = NULL, *failure;
    size_t index;
    char others[48] = "";
    json_array_foreach (json_object_get(result, "failures"), index, failure)
        if (!worst || assay_failure_in(failure).status > assay_failure_in(worst).status)
            worst = failure;
    if (!worst)
        return 0;
    if (index > 1)
        snprintf(others, sizeof others, " (and %zu more failed)", index - 1);
    return assay_failure(assay_describe(err, assay_failure_in(worst).status, "%s%s: %s",
                                        text_of(worst, "name"), others, text_of(worst, "error")));
}

void assay_report_failures(struct assay_document *document, const json_t *result)
{
    const json_t *failure;
    size_t index;
    json_array_foreach (json_object_get(result, "failures"), index, failure)
        assay_paragraph(document, "Failed: %s: %s", text_of(failure, "name"),
                        text_of(failure, "error"));
}
