#include "api/shared/texts.h"

#include <string.h>

static bool is_file(const char *name)
{
    return name && strcmp(name, ASSAY_OWN_TEXT) != 0 && !assay_text_is_named(name);
}

static bool is_named_as_json(const char *path)
{
    return strcasestr(assay_base_name(path), "json") != NULL;
}

/* An encoding is for a text that is a file and needs it. A field is for the text that is named
 * as JSON, if only one is. */
static struct assay_text_spec spec_of(const struct assay_request *request, const char *name,
                                      const char *other)
{
    struct assay_text_spec spec = request->text;
    spec.name = name;
    if (!is_file(other))
        return spec;
    spec.prefers_utf8 = true;
    if (!is_file(name))
        spec.field = spec.encoding = NULL;
    else if (!is_named_as_json(name) && is_named_as_json(other))
        spec.field = NULL;
    return spec;
}

struct assay_text_spec assay_test_text(const struct assay_request *request)
{
    return spec_of(request, request->text.name, request->params.calibration_text);
}

struct assay_text_spec assay_calibration_text(const struct assay_request *request)
{
    return spec_of(request, request->params.calibration_text, request->text.name);
}
