/* The algebra through cuBLAS and cuSOLVER. They are loaded when they are first
 * needed, since they are large and no other job has a use for them. Both are column-major, so they
 * see each of our matrices transposed. */
#include <cusolverDn.h>
#include <dlfcn.h>

#include "quantize/cuda/internal.h"

static struct {
    __typeof__(cublasCreate_v2) *create;
    __typeof__(cublasDestroy_v2) *destroy;
    __typeof__(cublasSetStream_v2) *set_stream;
    __typeof__(cublasSgemm_v2) *sgemm;
    __typeof__(cublasSgemmEx) *mixed_gemm;
    __typeof__(cublasSsyrk_v2) *ssyrk;
    __typeof__(cublasStrsm_v2) *strsm;
} blas;

static struct {
    __typeof__(cusolverDnCreate) *create;
    __typeof__(cusolverDnDestroy) *destroy;
    __typeof__(cusolverDnSetStream) *set_stream;
    __typeof__(cusolverDnSpotrf_bufferSize) *spotrf_floats;
    __typeof__(cusolverDnSpotrf) *spotrf;
} solver;

struct entry {
    const char *name;
    void *target;
};

static int load(const char *name, int version, const struct entry *entries, size_t count,
                struct assay_error *err)
{
    char file[64];
    snprintf(file, sizeof file, "lib%s.so.%d", name, version);
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    for (size_t i = 0; i < count; i++) {
        void *function = library ? dlsym(library, entries[i].name) : NULL;
        if (!function)
            return assay_fail_machine(err, "%s does not load: %s", file, dlerror());
        memcpy(entries[i].target, (void *)&function, sizeof function);
    }
    return 0;
}

static int open_libraries(struct assay_error *err)
{
    const struct entry of_blas[] = {
        {"cublasCreate_v2", (void *)&blas.create},
        {"cublasDestroy_v2", (void *)&blas.destroy},
        {"cublasSetStream_v2", (void *)&blas.set_stream},
        {"cublasSgemm_v2", (void *)&blas.sgemm},
        {"cublasSgemmEx", (void *)&blas.mixed_gemm},
        {"cublasSsyrk_v2", (void *)&blas.ssyrk},
        {"cublasStrsm_v2", (void *)&blas.strsm},
    };
    const struct entry of_solver[] = {
        {"cusolverDnCreate", (void *)&solver.create},
        {"cusolverDnDestroy", (void *)&solver.destroy},
        {"cusolverDnSetStream", (void *)&solver.set_stream},
        {"cusolverDnSpotrf_bufferSize", (void *)&solver.spotrf_floats},
        {"cusolverDnSpotrf", (void *)&solver.spotrf},
    };
    return load("cublas", CUBLAS_VER_MAJOR, of_blas, ASSAY_COUNT(of_blas), err) != 0
               ? -1
               : load("cusolver", CUSOLVER_VER_MAJOR, of_solver, ASSAY_COUNT(of_solver), err);
}

/* A back end's own. */
struct assay_solvers {
    cublasHandle_t blas;
    cusolverDnHandle_t solver;
    float *memory; /* two panels, cuSOLVER's report and its workspace */
    size_t floats;
};

static bool ok(struct assay_cuda *cuda, const char *library, int status)
{
    char reason[32];
    if (status != 0) {
        snprintf(reason, sizeof reason, "status %d", status);
        assay_cuda_fail(cuda, library, reason);
    }
    return !cuda->backend.failed;
}

static void close_solvers(struct assay_solvers *solvers)
{
    if (solvers->solver)
        solver.destroy(solvers->solver);
    if (solvers->blas)
        blas.destroy(solvers->blas);
    cudaFree(solvers->memory);
    free(solvers);
}

/* False if the back end has failed. */
static bool start_blas(struct assay_cuda *cuda)
{
    if (!cuda->solvers && !cuda->backend.failed) {
        cuda->close_solvers = close_solvers;
        cuda->solvers = calloc(1, sizeof *cuda->solvers);
        if (!cuda->solvers)
            assay_cuda_fail(cuda, "cuBLAS", "out of memory");
        else if (ok(cuda, "cuBLAS", blas.create(&cuda->solvers->blas)))
            ok(cuda, "cuBLAS", blas.set_stream(cuda->solvers->blas, cuda->stream));
    }
    return cuda->solvers && !cuda->backend.failed;
}

static cublasOperation_t form_of(bool transposed)
{
    return transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

static void gemm(struct assay_backend *backend, struct assay_matrix c, float kept, float scale,
                 struct assay_matrix a, struct assay_matrix b)
{
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    if (start_blas(cuda))
        ok(cuda, "cuBLAS",
           blas.sgemm(cuda->solvers->blas, form_of(b.transposed), form_of(a.transposed),
                      (int)c.cols, (int)c.rows, assay_depth_of(a), &scale, b.data, (int)b.stride,
                      a.data, (int)a.stride, &kept, c.data, (int)c.stride));
}

static void add_square(struct assay_backend *backend, struct assay_matrix c, float scale,
                       struct assay_matrix a)
{
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    if (start_blas(cuda))
        ok(cuda, "cuBLAS",
           blas.ssyrk(cuda->solvers->blas, CUBLAS_FILL_MODE_LOWER, form_of(!a.transposed),
                      (int)c.rows, assay_depth_of(a), &scale, a.data, (int)a.stride, &(float){1},
                      c.data, (int)c.stride));
}

/* cuBLAS has no syrk in BF16, so a triangle is covered by bands of rows. */
static void add_rounded_products(struct assay_backend *backend, struct assay_matrix c,
                                 struct assay_matrix a, struct assay_matrix b, void *room)
{
    enum {
        BAND_ROWS = 2048
    };
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    const bool is_square = a.data == b.data;
    uint16_t *left = room, *right = left + (is_square ? 0 : a.rows * assay_bf16_stride(a));
    assay_round_to_bf16_cuda(backend, left, a.data, a.rows, a.cols, a.stride);
    if (!is_square)
        assay_round_to_bf16_cuda(backend, right, b.data, b.rows, b.cols, b.stride);
    const size_t band = is_square ? BAND_ROWS : c.rows;
    for (size_t first = 0; first < c.rows && start_blas(cuda); first += band)
        ok(cuda, "cuBLAS",
           blas.mixed_gemm(cuda->solvers->blas, CUBLAS_OP_N, CUBLAS_OP_T, (int)(c.cols - first),
                           (int)assay_min(band, c.rows - first), (int)a.rows, &(float){1},
                           right + first, CUDA_R_16BF, (int)assay_bf16_stride(b), left + first,
                           CUDA_R_16BF, (int)assay_bf16_stride(a), &(float){1},
                           assay_matrix_row(c, first) + first, CUDA_R_32F, (int)c.stride));
}

enum {
    SQUARE = ASSAY_PANEL * ASSAY_PANEL,
    WORKSPACE_AT = 2 * SQUARE + 64,
};

/* Makes ready to factor a matrix of side `n`. */
static bool start_solver(struct assay_cuda *cuda, int n)
{
    struct assay_solvers *own = cuda->solvers;
    int wanted = 0;
    if (!own->solver && ok(cuda, "cuSOLVER", solver.create(&own->solver)))
        ok(cuda, "cuSOLVER", solver.set_stream(own->solver, cuda->stream));
    if (cuda->backend.failed ||
        !ok(cuda, "cuSOLVER",
            solver.spotrf_floats(own->solver, CUBLAS_FILL_MODE_UPPER, n, own->memory, n, &wanted)))
        return false;
    if (own->floats >= WORKSPACE_AT + (size_t)wanted)
        return true;
    cudaFree(own->memory);
    own->memory = NULL;
    own->floats = WORKSPACE_AT + (size_t)wanted;
    return assay_cuda_ok(cuda, cudaMalloc((void **)&own->memory, own->floats * sizeof(float)),
                         "cuSOLVER");
}

/* With rows and columns in reverse order, u is the inverse of the lower Cholesky factor. */
static void inverse_root(struct assay_backend *backend, struct assay_matrix u,
                         struct assay_matrix h)
{
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    const int n = (int)h.rows;
    if (!start_blas(cuda) || !start_solver(cuda, n))
        return;
    const struct assay_solvers *own = cuda->solvers;
    const struct assay_matrix root = assay_matrix_at(own->memory, h.rows, h.cols),
                              inverse = assay_matrix_at(own->memory + SQUARE, h.rows, h.cols);
    int *problem = (int *)(inverse.data + SQUARE);
    assay_flip_in_cuda(backend, root, inverse, h);
    ok(cuda, "cuSOLVER",
       solver.spotrf(own->solver, CUBLAS_FILL_MODE_UPPER, n, root.data, n,
                     own->memory + WORKSPACE_AT, (int)(own->floats - WORKSPACE_AT), problem));
    ok(cuda, "cuBLAS",
       blas.strsm(own->blas, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_UPPER, CUBLAS_OP_N,
                  CUBLAS_DIAG_NON_UNIT, n, n, &(float){1}, root.data, n, inverse.data, n));
    assay_flip_out_cuda(backend, u, inverse, problem);
}

const struct assay_algebra assay_algebra_cuda = {
    .strip_rows = 4096,
    .types_at_once = ASSAY_TYPE_LIMIT,
    .open = open_libraries,
    .blend = assay_blend_cuda,
    .gemm = gemm,
    .add_square = add_square,
    .add_rounded_products = add_rounded_products,
    .inverse_root = inverse_root,
    .round_panel = assay_round_panel_cuda,
};
