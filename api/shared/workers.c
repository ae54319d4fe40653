#include "api/shared/workers.h"

#include <strings.h>

int assay_evidence_folder(char folder[PATH_MAX], const struct assay_request *request,
                          struct assay_error *err)
{
    const char *given = request->evidence;
    if (given && assay_exists(given) && !assay_is_folder(given))
        return assay_fail(err, "--evidence needs a folder, and %s is not one", given);
    if (given)
        return assay_path(folder, err, "%s", given);
    if (assay_cache_path(folder, "evidence", err) == 0)
        return 0;
    /* With no home for a cache, the working folder has to do. */
    return assay_path(folder, err, "assay-evidence");
}

int assay_configure_supervisor(struct assay_supervisor *supervisor,
                               const struct assay_request *request, struct assay_error *err)
{
    *supervisor =
        (struct assay_supervisor){.timeout = request->timeout, .coredump = request->coredump};
    return assay_evidence_folder(supervisor->config.evidence, request, err);
}

int assay_set_worker_device(struct assay_supervisor *supervisor, const char *device,
                            struct assay_error *err)
{
    if (strlen(device) >= sizeof supervisor->config.device)
        return assay_fail(err, "unknown device '%s'", device);
    snprintf(supervisor->config.device, sizeof supervisor->config.device, "%s",
             strcasecmp(device, "auto") == 0 ? "cuda" : device);
    return 0;
}
