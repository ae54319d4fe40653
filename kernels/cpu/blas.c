#include "kernels/cpu/blas.h"

#include <dlfcn.h>

static bool find(void *function, void *library, const char *name)
{
    void *symbol = dlsym(library, name);
    memcpy(function, (const void *)&symbol, sizeof symbol);
    return symbol != NULL;
}

const struct assay_blas *assay_blas_open(enum assay_isa isa, struct assay_error *err)
{
    static struct assay_blas blas;
    if (blas.name[0])
        return &blas;
    /* Left to itself, it takes a processor newer than it is for a very old one. */
    if (isa != ASSAY_ISA_PLAIN)
        setenv("OPENBLAS_CORETYPE", isa == ASSAY_ISA_AVX2 ? "Haswell" : "SkylakeX", 0);
    void *library = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL);
    const char *(*core)(void);
    if (!library || !find((void *)&blas.sgemm, library, "cblas_sgemm") ||
        !find((void *)&blas.ssyrk, library, "cblas_ssyrk") ||
        !find((void *)&blas.spotrf, library, "spotrf_") ||
        !find((void *)&blas.strtri, library, "strtri_") ||
        !find((void *)&blas.set_threads, library, "openblas_set_num_threads") ||
        !find((void *)&core, library, "openblas_get_corename")) {
        assay_fail_machine(err, "OpenBLAS does not load: %s", dlerror());
        return NULL;
    }
    snprintf(blas.name, sizeof blas.name, "OpenBLAS (%s)", core());
    return &blas;
}
