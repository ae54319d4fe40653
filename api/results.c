#include "api/results.h"

#include <string.h>

#include "base/output.h"
#include "eval/reports/publish.h"

static bool is_written(const struct assay_option *option)
{
    return (option->traits & ASSAY_RESULT_FILE) || ASSAY_SETS(option, output);
}

static int check_result_path(const struct assay_request *request, const struct assay_given *result,
                             const struct assay_source *source, struct assay_error *err)
{
    const struct assay_arguments *arguments = request->arguments;
    const char *path = result->text;
    if (strcmp(path, "-") == 0) {
        if (ASSAY_SETS(result->option, json))
            return 0;
        return assay_fail(err, "%s needs a file, not -", result->option->name);
    }
    if (source && assay_source_protect(source, path, err) != 0)
        return -1;
    if (ASSAY_SETS(result->option, reports) && assay_check_report_name(path, err) != 0)
        return -1;
    for (size_t i = 0; i < arguments->given_count; i++) {
        const struct assay_given *other = &arguments->given[i];
        if (other != result && (assay_same_file(other->text, path) ||
                                (is_written(other->option) && strcmp(other->text, path) == 0)))
            return assay_fail(err, "%s and %s name the same file, %s", result->option->name,
                              other->option->name, path);
    }
    for (size_t i = 0; i < request->positional_count; i++)
        if (assay_same_file(request->positionals[i], path))
            return assay_fail(err, "the output %s is also an input; choose another name", path);
    return assay_output_check(path, request->force, err);
}

int assay_check_result_paths(const struct assay_request *request, const struct assay_source *source,
                             struct assay_error *err)
{
    for (size_t i = 0; i < request->arguments->given_count; i++) {
        const struct assay_given *given = &request->arguments->given[i];
        if ((given->option->traits & ASSAY_RESULT_FILE) &&
            check_result_path(request, given, source, err) != 0)
            return -1;
    }
    return 0;
}

int assay_finish_result(json_t **result, json_t *start, json_t *members, struct assay_error *err)
{
    if (assay_result_merge(start, members, err) != 0) {
        json_decref(start);
        return -1;
    }
    *result = start;
    return 0;
}

json_t *assay_stored_json(const struct assay_request *request, json_t *result)
{
    return request->command->bit == ASSAY_IN_REPORT ? assay_json_member(result, "merged") : result;
}

int assay_write_result_files(const struct assay_request *request, json_t *result,
                             struct assay_error *err)
{
    if (request->json && strcmp(request->json, "-") != 0 &&
        assay_json_write(request->json, assay_stored_json(request, result), request->force, err) !=
            0)
        return -1;
    json_t *results = request->command->bit == ASSAY_IN_REPORT
                          ? json_incref(json_object_get(result, "results"))
                          : json_pack("[O]", result);
    int status = 0;
    for (size_t i = 0; i < request->reports.count && status == 0; i++)
        status = assay_publish(request->reports.items[i], results, request->force, err);
    json_decref(results);
    return status;
}

int assay_fail_delivery(int status, const struct assay_error *delivery, struct assay_error *err)
{
    if (status == 0 || err->status != ASSAY_MACHINE_FAILED)
        *err = *delivery;
    return -1;
}
