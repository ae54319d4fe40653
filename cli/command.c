#include "cli/command.h"

#include <string.h>

#include "base/output.h"

bool forced(const struct arguments *args)
{
    return args->values[FLAG_FORCE] != NULL;
}

int check_json_path(const struct arguments *args, const struct assay_source *source,
                    struct assay_error *err)
{
    const char *path = args->values[FLAG_JSON];
    if (!path || strcmp(path, "-") == 0)
        return 0;
    if (source && assay_source_protect(source, path, err) != 0)
        return -1;
    for (size_t i = 0; i < args->flag_count; i++) {
        const struct given *given = &args->flags[i];
        bool same = assay_same_file(given->value, path) ||
                    (given->flag == FLAG_OUTPUT && strcmp(given->value, path) == 0);
        if (given->flag != FLAG_JSON && same)
            return assay_fail(err, "--json and %s name the same file, %s", flag_name(given->flag),
                              path);
    }
    return assay_output_check(path, forced(args), err);
}

int deliver(const struct arguments *args, const json_t *result, assay_reporter *reporter,
            struct assay_error *err)
{
    const char *path = args->values[FLAG_JSON];
    int status = result ? 0 : assay_fail_machine(err, "out of memory");
    if (status == 0 && (!path || strcmp(path, "-") != 0)) {
        struct assay_document document = {.medium = ASSAY_TERMINAL};
        reporter(&document, result);
        assay_document_end(&document);
        status = assay_write_file("-", &document.text, false, err);
        assay_document_free(&document);
    }
    /* A closed stdout must not cost the file. */
    if (result && path && assay_json_write(path, result, forced(args), err) != 0)
        return -1;
    return status;
}
