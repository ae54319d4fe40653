#include "quantize/params.h"

#include <strings.h>

const char *const assay_effort_names[] = {"", "fast", "normal", "best"};

int assay_effort_parse(enum assay_effort *effort, const char *name, struct assay_error *err)
{
    for (*effort = ASSAY_FAST; *effort <= ASSAY_BEST; ++*effort)
        if (strcasecmp(name, assay_effort_names[*effort]) == 0)
            return 0;
    return assay_fail(err, "the effort is fast, normal or best, not '%s'", name);
}
