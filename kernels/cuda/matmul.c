/* MATMUL through cuBLASLt: fp16 or fp32 inputs, fp32 sums and results.
 *
 * cuBLAS would choose a kernel by the number of rows, and kernels differ in how they split a sum.
 * So each shape of weight gets one algorithm that splits nothing, chosen for a full tile and used
 * for any number of rows. A row's bits then do not depend on the rows beside it. */
#include <cublasLt.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cuda/internal.h"

/* Everything about a matmul but its number of rows. Strides count elements. */
struct shape {
    size_t outputs, inputs, matmul_input_bytes, out_bytes;
    size_t weight_stride, in_stride, out_stride;
};

struct choice {
    struct shape shape;
    cublasLtMatmulAlgo_t algorithm;
};

struct assay_cublas {
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t matmul;
    cublasLtMatmulPreference_t preference;
    void *workspace;
    struct assay_buffer choices;
};

struct layouts {
    cublasLtMatrixLayout_t weight, in, out;
};

static bool ok(struct assay_cuda *cuda, cublasStatus_t status)
{
    if (status != CUBLAS_STATUS_SUCCESS)
        assay_cuda_fail(cuda, "cuBLAS", cublasLtGetStatusString(status));
    return !cuda->backend.failed;
}

static void start_cublas(struct assay_cuda *cuda)
{
    struct assay_cublas *cublas = cuda->cublas = calloc(1, sizeof *cublas);
    if (!cublas) {
        assay_cuda_fail(cuda, "cuBLAS", "out of memory");
        return;
    }
    const cublasOperation_t transposed = CUBLAS_OP_T;
    const uint64_t workspace = ASSAY_CUBLAS_BYTES;
    const uint32_t no_split = CUBLASLT_REDUCTION_SCHEME_NONE;
    assay_cuda_ok(cuda, cudaMalloc(&cublas->workspace, ASSAY_CUBLAS_BYTES), "cuBLAS");
    ok(cuda, cublasLtCreate(&cublas->handle));
    ok(cuda, cublasLtMatmulDescCreate(&cublas->matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    if (!ok(cuda, cublasLtMatmulPreferenceCreate(&cublas->preference)))
        return;
    ok(cuda, cublasLtMatmulDescSetAttribute(cublas->matmul, CUBLASLT_MATMUL_DESC_TRANSA,
                                            &transposed, sizeof transposed));
    ok(cuda, cublasLtMatmulPreferenceSetAttribute(cublas->preference,
                                                  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                  &workspace, sizeof workspace));
    ok(cuda, cublasLtMatmulPreferenceSetAttribute(cublas->preference,
                                                  CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                  &no_split, sizeof no_split));
}

void assay_cublas_close(struct assay_cublas *cublas)
{
    if (!cublas)
        return;
    cublasLtMatmulPreferenceDestroy(cublas->preference);
    cublasLtMatmulDescDestroy(cublas->matmul);
    cublasLtDestroy(cublas->handle);
    cudaFree(cublas->workspace);
    assay_buffer_free(&cublas->choices);
    free(cublas);
}

/* cuBLAS is column-major, so it sees our matmul transposed: out^T = weight in^T. */
static bool describe(struct assay_cuda *cuda, struct layouts *layouts, const struct shape *shape,
                     size_t rows)
{
    cudaDataType type = shape->matmul_input_bytes == 2 ? CUDA_R_16F : CUDA_R_32F;
    ok(cuda, cublasLtMatrixLayoutCreate(&layouts->weight, type, shape->inputs, shape->outputs,
                                        (int64_t)shape->weight_stride));
    ok(cuda, cublasLtMatrixLayoutCreate(&layouts->in, type, shape->inputs, rows,
                                        (int64_t)shape->in_stride));
    return ok(cuda, cublasLtMatrixLayoutCreate(&layouts->out,
                                               shape->out_bytes == 2 ? CUDA_R_16F : CUDA_R_32F,
                                               shape->outputs, rows, (int64_t)shape->out_stride));
}

static void forget(const struct layouts *layouts)
{
    cublasLtMatrixLayoutDestroy(layouts->out);
    cublasLtMatrixLayoutDestroy(layouts->in);
    cublasLtMatrixLayoutDestroy(layouts->weight);
}

static bool choose(struct assay_cuda *cuda, struct choice *choice)
{
    struct assay_cublas *cublas = cuda->cublas;
    const struct choice *known = (const struct choice *)cublas->choices.data;
    for (size_t i = 0; i < cublas->choices.size / sizeof *known; i++)
        if (memcmp(&known[i].shape, &choice->shape, sizeof choice->shape) == 0) {
            *choice = known[i];
            return true;
        }

    struct layouts layouts = {0};
    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;
    if (describe(cuda, &layouts, &choice->shape, ASSAY_CUDA_TILE_ROWS))
        ok(cuda, cublasLtMatmulAlgoGetHeuristic(cublas->handle, cublas->matmul, layouts.weight,
                                                layouts.in, layouts.out, layouts.out,
                                                cublas->preference, 1, &best, &found));
    forget(&layouts);
    if (!found)
        assay_cuda_fail(cuda, "cuBLAS", "it has no kernel for a matrix of this shape");
    choice->algorithm = best.algo;
    assay_buffer_append(&cublas->choices, choice, sizeof *choice);
    return !cuda->backend.failed;
}

/* Unless the algorithm is `pinned`, cuBLAS chooses freely. */
static void multiply(struct assay_cuda *cuda, const struct assay_op *op, bool pinned)
{
    if (!cuda->cublas)
        start_cublas(cuda);
    size_t bytes = op->in.type->block_bytes, out_bytes = op->out.type->block_bytes;
    struct choice choice = {.shape = {op->weight.rows, op->weight.cols, bytes, out_bytes,
                                      op->weight.stride / bytes, op->in.stride / bytes,
                                      op->out.stride / out_bytes}};
    if (cuda->backend.failed || (pinned && !choose(cuda, &choice)))
        return;

    const struct assay_cublas *cublas = cuda->cublas;
    const float beta = op->accumulate ? 1 : 0;
    struct layouts layouts = {0};
    if (describe(cuda, &layouts, &choice.shape, op->out.rows))
        ok(cuda,
           cublasLtMatmul(cublas->handle, cublas->matmul, &op->scale, op->weight.data,
                          layouts.weight, op->in.data, layouts.in, &beta, op->out.data, layouts.out,
                          op->out.data, layouts.out, pinned ? &choice.algorithm : NULL,
                          cublas->workspace, ASSAY_CUBLAS_BYTES, cuda->stream));
    forget(&layouts);
}

static void describe_operand(struct assay_cuda *cuda, cublasLtMatrixLayout_t *layout,
                             const struct assay_gemm_operand *m)
{
    ok(cuda, cublasLtMatrixLayoutCreate(layout, m->bf16 ? CUDA_R_16BF : CUDA_R_32F, m->cols,
                                        m->rows, (int64_t)m->stride));
}

/* cuBLAS sees c^T = b^T a^T. */
void assay_gemm_cuda(struct assay_backend *backend, struct assay_gemm_operand c, float kept,
                     float scale, struct assay_gemm_operand a, struct assay_gemm_operand b)
{
    struct assay_cuda *cuda = (struct assay_cuda *)backend;
    if (!cuda->cublas)
        start_cublas(cuda);
    cublasLtMatmulDesc_t matmul = NULL;
    if (backend->failed ||
        !ok(cuda, cublasLtMatmulDescCreate(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F)))
        return;
    const cublasOperation_t left = b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                            right = a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    struct layouts layouts = {0};
    describe_operand(cuda, &layouts.weight, &b);
    describe_operand(cuda, &layouts.in, &a);
    describe_operand(cuda, &layouts.out, &c);
    ok(cuda,
       cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_TRANSA, &left, sizeof left));
    if (ok(cuda, cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_TRANSB, &right,
                                                sizeof right)))
        ok(cuda, cublasLtMatmul(cuda->cublas->handle, matmul, &scale, b.data, layouts.weight,
                                a.data, layouts.in, &kept, c.data, layouts.out, c.data, layouts.out,
                                NULL, cuda->cublas->workspace, ASSAY_CUBLAS_BYTES, cuda->stream));
    forget(&layouts);
    cublasLtMatmulDescDestroy(matmul);
}

static void launch_matmul(struct assay_backend *backend, const struct assay_op *op)
{
    assay_matmul_prologue_cuda(backend, op);
    if (op->bf16)
        assay_matmul_bf16_cuda(backend, op);
    else
        multiply((struct assay_cuda *)backend, op, true);
    assay_matmul_epilogue_cuda(backend, op);
}

const char *assay_library_matmul_cuda(struct assay_backend *backend, const struct assay_op *op,
                                      struct assay_error *err)
{
    (void)err;
    multiply((struct assay_cuda *)backend, op, false);
    return "cuBLAS";
}

static bool is_decoded(const struct assay_op *op)
{
    return !op->weight.stored;
}

void assay_add_matmul_cuda(struct assay_backend *backend, const struct assay_type *types)
{
    const struct assay_kernel_entry entries[] = {
        {"cublas_f16", ASSAY_OP_MATMUL, launch_matmul, is_decoded, .type = &types[ASSAY_F16]},
        {"cublas_f32", ASSAY_OP_MATMUL, launch_matmul, is_decoded,
         .workspace = assay_matmul_bf16_bytes, .type = &types[ASSAY_F32]},
    };
    assay_add_kernels(backend, entries, ASSAY_COUNT(entries));
}
