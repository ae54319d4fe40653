#include "cli/command.h"

#include <string.h>

#include "base/output.h"
#include "eval/reports/publish.h"

bool forced(const struct arguments *args)
{
    return args->values[FLAG_FORCE] != NULL;
}

static bool is_result(enum flag flag)
{
    return flag == FLAG_JSON || flag == FLAG_REPORT || flag == FLAG_SAVE ||
           flag == FLAG_SAVE_LOGITS;
}

int check_result_path(const struct arguments *args, const struct given *result,
                      const struct assay_source *source, struct assay_error *err)
{
    const char *path = result->value;
    if (strcmp(path, "-") == 0)
        return result->flag == FLAG_JSON
                   ? 0
                   : assay_fail(err, "%s needs a file, not -", flag_name(result->flag));
    if ((source && assay_source_protect(source, path, err) != 0) ||
        (result->flag == FLAG_REPORT && assay_check_report_name(path, err) != 0))
        return -1;
    for (const struct given *given = args->flags; given < args->flags + args->flag_count; given++) {
        bool written = given->flag == FLAG_OUTPUT || is_result(given->flag);
        if (given != result &&
            (assay_same_file(given->value, path) || (written && strcmp(given->value, path) == 0)))
            return assay_fail(err, "%s and %s name the same file, %s", flag_name(result->flag),
                              flag_name(given->flag), path);
    }
    for (size_t i = 0; i < args->positional_count; i++)
        if (assay_same_file(args->positionals[i], path))
            return assay_fail(err, "the output %s is also an input; choose another name", path);
    return assay_output_check(path, forced(args), err);
}

int check_result_paths(const struct arguments *args, const struct assay_source *source,
                       struct assay_error *err)
{
    for (const struct given *given = args->flags; given < args->flags + args->flag_count; given++)
        if (is_result(given->flag) && check_result_path(args, given, source, err) != 0)
            return -1;
    return 0;
}

int publish(const struct arguments *args, enum flag flag, const json_t *results,
            struct assay_error *err)
{
    for (const struct given *given = args->flags; given < args->flags + args->flag_count; given++)
        if (given->flag == flag && assay_publish(given->value, results, forced(args), err) != 0)
            return -1;
    return 0;
}

int print_result(const json_t *result, assay_reporter *reporter, struct assay_error *err)
{
    struct assay_document document = {.medium = ASSAY_TERMINAL};
    reporter(&document, result);
    assay_document_end(&document);
    const int status = assay_write_file("-", &document.text, false, err);
    assay_document_free(&document);
    return status;
}

int deliver(const struct arguments *args, const json_t *result, assay_reporter *reporter,
            struct assay_error *err)
{
    const char *path = args->values[FLAG_JSON];
    int status = result ? 0 : assay_fail_machine(err, "out of memory");
    if (status == 0 && (!path || strcmp(path, "-") != 0))
        status = print_result(result, reporter, err);
    /* A closed stdout must not cost the file. */
    if (result && path && assay_json_write(path, result, forced(args), err) != 0)
        return -1;
    json_t *results = json_pack("[O]", result);
    if (result && publish(args, FLAG_REPORT, results, err) != 0)
        status = -1;
    json_decref(results);
    return status;
}
