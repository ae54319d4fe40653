#include "api/shared/texts.h"

#include <string.h>

#include "quantize/job.h"

static bool is_file(const char *name)
{
    return name && strcmp(name, ASSAY_OWN_TEXT) != 0 && !assay_text_is_named(name);
}

/* An encoding is for a text that is a file and needs it. A field is for the text that is named
 * as JSON, if only one is. */
static struct assay_text_spec read_spec(const struct arguments *args, const char *name,
                                        const char *other)
{
    struct assay_text_spec spec = {.name = name,
                                   .field = args->values[FLAG_TEXT_FIELD],
                                   .encoding = args->values[FLAG_ENCODING],
                                   .raw = args->values[FLAG_RAW] != NULL,
                                   .parse_special = args->values[FLAG_PARSE_SPECIAL] != NULL};
    if (!is_file(other))
        return spec;
    spec.prefers_utf8 = true;
    if (!is_file(name))

        spec.field = spec.encoding = NULL;
    else if (!strcasestr(assay_base_name(name), "json") &&
             strcasestr(assay_base_name(other), "json"))
        spec.field = NULL;
    return spec;
}

struct assay_text_spec read_text_spec(const struct arguments *args)
{
    return read_spec(args, flag_text(args, FLAG_TEXT, "wikitext2"), args->values[FLAG_CALIB]);
}

struct assay_text_spec read_calibration_spec(const struct arguments *args)
{
    return read_spec(args, args->values[FLAG_CALIB], args->values[FLAG_TEXT]);
}
