#include "base/program.h"

#include <dlfcn.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

int assay_find_program(char path[PATH_MAX], struct assay_error *err)
{
    /* From the library's folder: in an install, in a bundle, and in a build tree. */
    static const char *const places[] = {ASSAY_BIN_FROM_LIB, "../bin", "../.libs/.."};
    char library[PATH_MAX];
    Dl_info own = {0};
    if (!dladdr((const void *)places, &own) || !own.dli_fname ||
        !assay_starts_with(assay_base_name(own.dli_fname), "libassay."))
        return assay_path(path, err, "/proc/self/exe");
    if (!realpath(own.dli_fname, library))
        return assay_fail_machine(err, "cannot find the assay program, since %s has moved",
                                  own.dli_fname);

    const int folder = (int)(assay_base_name(library) - library);
    for (size_t i = 0; i < ASSAY_COUNT(places); i++) {
        if (assay_path(path, err, "%.*s%s/assay", folder, library, places[i]) != 0)
            return -1;
        if (!assay_is_folder(path) && access(path, X_OK) == 0)
            return 0;
    }
    return assay_fail_machine(err, "this needs the assay program, and %.*s%s/assay is missing",
                              folder, library, places[0]);
}
