/* Stands in for an OpenBLAS that was built for two threads, and aborts if more call it at once. The
 * work is done by the library at $REAL_BLAS. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernels/cpu/blas.h"

static struct assay_blas real;
static atomic_int callers;

__attribute__((constructor)) static void load(void)
{
    void *library = dlopen(getenv("REAL_BLAS"), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
    *(void **)&real.sgemm = dlsym(library, "cblas_sgemm");
    *(void **)&real.ssyrk = dlsym(library, "cblas_ssyrk");
    *(void **)&real.spotrf = dlsym(library, "spotrf_");
    *(void **)&real.strtri = dlsym(library, "strtri_");
    *(void **)&real.set_threads = dlsym(library, "openblas_set_num_threads");
}

static void enter(void)
{
    if (++callers > 2)
        abort();
    usleep(500); /* so that calls overlap, on any number of cores */
}

void cblas_sgemm(int order, int a_form, int b_form, int rows, int cols, int depth, float scale,
                 const float *a, int a_stride, const float *b, int b_stride, float kept, float *c,
                 int c_stride)
{
    enter();
    real.sgemm(order, a_form, b_form, rows, cols, depth, scale, a, a_stride, b, b_stride, kept, c,
               c_stride);
    callers--;
}

void cblas_ssyrk(int order, int triangle, int a_form, int side, int depth, float scale,
                 const float *a, int a_stride, float kept, float *c, int c_stride)
{
    enter();
    real.ssyrk(order, triangle, a_form, side, depth, scale, a, a_stride, kept, c, c_stride);
    callers--;
}

void spotrf_(const char *triangle, const int *side, float *a, const int *stride, int *problem,
             size_t triangle_size)
{
    enter();
    real.spotrf(triangle, side, a, stride, problem, triangle_size);
    callers--;
}

void strtri_(const char *triangle, const char *diagonal, const int *side, float *a,
             const int *stride, int *problem, size_t triangle_size, size_t diagonal_size)
{
    enter();
    real.strtri(triangle, diagonal, side, a, stride, problem, triangle_size, diagonal_size);
    callers--;
}

void openblas_set_num_threads(int count)
{
    real.set_threads(count);
}

const char *openblas_get_corename(void)
{
    return "narrow";
}

const char *openblas_get_config(void)
{
    return "OpenBLAS 0.3.21 DYNAMIC_ARCH NO_AFFINITY MAX_THREADS=2";
}
