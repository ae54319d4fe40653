#include "api/shared/workers.h"

#include <strings.h>

int read_timeout(double *timeout, const struct arguments *args, struct assay_error *err)
{
    *timeout = 60;
    return flag_real(timeout, args, FLAG_TIMEOUT, 0, 1e6, err);
}

int read_evidence(char evidence[PATH_MAX], const struct arguments *args, struct assay_error *err)
{
    const char *folder = args->values[FLAG_EVIDENCE];
    if (folder && assay_exists(folder) && !assay_is_folder(folder))
        return assay_fail(err, "--evidence needs a folder, and %s is not one", folder);
    if (folder)
        return assay_path(evidence, err, "%s", folder);
    /* With no home for a cache, the working folder has to do. */
    return assay_cache_path(evidence, "evidence", err) == 0
               ? 0
               : assay_path(evidence, err, "assay-evidence");
}

int read_watching(struct assay_supervisor *supervisor, size_t *repeat, const struct arguments *args,
                  struct assay_error *err)
{
    *supervisor = (struct assay_supervisor){.coredump = args->values[FLAG_COREDUMP] != NULL};
    *repeat = 1;
    if (read_timeout(&supervisor->timeout, args, err) != 0 ||
        flag_count(repeat, args, FLAG_REPEAT, 1, 100000, err) != 0)
        return -1;
    return read_evidence(supervisor->config.evidence, args, err);
}

int set_worker_device(struct assay_supervisor *supervisor, const char *spec,
                      struct assay_error *err)
{
    if (strlen(spec) >= sizeof supervisor->config.device)
        return assay_fail(err, "unknown device '%s'", spec);
    snprintf(supervisor->config.device, sizeof supervisor->config.device, "%s",
             strcasecmp(spec, "auto") == 0 ? "cuda" : spec);
    return 0;
}
