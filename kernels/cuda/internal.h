/* What the CUDA back end's files share. The back end is C; the .cu files hold only kernels and
 * their launchers. A launcher queues on the back end's stream and allocates nothing. */
#ifndef ASSAY_KERNELS_CUDA_INTERNAL_H
#define ASSAY_KERNELS_CUDA_INTERNAL_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
#define restrict __restrict__
extern "C" {
#endif

#include "kernels/faults.h"
#include "kernels/graphs.h"

enum {
    ASSAY_STAGING_SLOTS = 2,
    ASSAY_STAGING_BYTES = 16 << 20, /* in each */
    ASSAY_CUBLAS_BYTES = 32 << 20,  /* its workspace */
    ASSAY_MOST_SIBLINGS = 3,        /* as queries, keys and values are */
    ASSAY_CUDA_TILE_ROWS = 8192,
    ASSAY_VECTOR_ROWS = 8,   /* the most that are multiplied straight from the blocks */
    ASSAY_FLASH_KEYS = 64,   /* in the widest tile */
    ASSAY_HOPPER_KEYS = 128, /* and in Hopper's own kernel */
    ASSAY_SPLIT_KEYS = 256,  /* in one block's share, for a lone query */
};

/* The shared memory that one block can have, static and dynamic together. Ampere's is the least of
 * any card from sm_80 on: that of the RTX 30, 40 and 50 series. */
enum {
    ASSAY_TURING_SHARED_BYTES = 64 << 10,
    ASSAY_AMPERE_SHARED_BYTES = 99 << 10,
    ASSAY_HOPPER_SHARED_BYTES = 227 << 10,
};

struct assay_staging {
    void *host; /* pinned */
    cudaEvent_t copied;
};

/* All zeros unless a graph is being captured. */
struct assay_capture {
    const struct assay_op *ops;
    size_t count, at;
    bool *launched; /* for each, by an earlier one's launcher */
};

struct assay_cuda {
    struct assay_backend backend;
    int index, multiprocessors;
    /* Of the code that the card runs, which may be PTX for an older one. Turing's is 7, and
     * Hopper's 9. */
    int generation;
    size_t shared_bytes; /* the most that a block of that code may have */
    cudaStream_t stream, copy_stream;
    cudaEvent_t marked;
    struct assay_staging staging[ASSAY_STAGING_SLOTS];
    size_t next_slot;
    struct assay_cublas *cublas;
    /* The quantizer's handles, and what closes them; NULL until it needs some. */
    struct assay_solvers *solvers;
    void (*close_solvers)(struct assay_solvers *solvers);
    /* In mapped host memory. DECODE leaves here the name of a weight that fp16 cannot hold. */
    const char **overflowed;
    struct assay_graphs graphs;
    struct assay_capture capture;
    struct assay_marker *marker; /* the back end's, as the device addresses it */
};

/* Remembers a failure, unless there is an earlier one. */
void assay_cuda_fail(struct assay_cuda *cuda, const char *doing, const char *reason);

/* The same for a CUDA status. Returns whether all is still well. */
bool assay_cuda_ok(struct assay_cuda *cuda, cudaError_t status, const char *doing);

/* Sets the back end's functions that copy and fill. */
void assay_add_copies_cuda(struct assay_backend *backend);

/* See struct assay_graphs. Meanwhile a launcher can see the operations after its own. */
void *assay_capture_graph_cuda(struct assay_backend *backend, const struct assay_op *ops,
                               size_t count);

/* Operations for one launch. The first is the launcher's own. */
struct assay_siblings {
    const struct assay_op *ops[ASSAY_MOST_SIBLINGS];
    size_t count;
};

/* Takes over the operations straight after `op` that have its kernel, are `alike` and are
 * independent. Only `in` and `out` are compared, so none may write another's other operands. */
struct assay_siblings assay_take_siblings(struct assay_backend *backend, const struct assay_op *op,
                                          bool (*alike)(const struct assay_op *,
                                                        const struct assay_op *));

/* Each file appends its kernels to the table. `types` is the table of types. */
typedef void assay_cuda_kernels(struct assay_backend *backend, const struct assay_type *types);

assay_cuda_kernels assay_add_decode_cuda, assay_add_matmul_inputs_cuda, assay_add_matvec_codes_cuda,
    assay_add_matvec_cuda, assay_add_matmul_cuda, assay_add_gated_hopper_cuda, assay_add_heads_cuda,
    assay_add_split_kv_cuda, assay_add_flash_hopper_cuda, assay_add_flash_cuda,
    assay_add_plain_cuda, assay_add_score_cuda, assay_add_routing_cuda, assay_add_experts_cuda,
    assay_add_squares_cuda, assay_add_digest_cuda, assay_add_round_cuda,
    assay_add_experts_hopper_cuda, assay_add_convolve_cuda, assay_add_delta_chunked_cuda,
    assay_add_delta_cuda, assay_add_hadamard_cuda, assay_add_recurrent_cuda, assay_add_sparse_cuda,
    assay_add_streams_cuda, assay_add_cache_rounding_cuda, assay_add_scan_chunked_cuda,
    assay_add_matmul_narrow_cuda, assay_add_flash_masked_cuda, assay_add_select_cuda,
    assay_add_flash_sparse_cuda, assay_add_flash_bf16_cuda;

/* These fill the back end's `backward` instead. */
assay_cuda_kernels assay_add_rows_backward_cuda, assay_add_norm_backward_cuda,
    assay_add_score_backward_cuda, assay_add_matmul_backward_cuda, assay_add_experts_backward_cuda,
    assay_add_attention_backward_cuda, assay_add_convolve_backward_cuda,
    assay_add_recurrent_backward_cuda;

/* Queues the writing of the marker. */
assay_kernel assay_signal_cuda;

/* See struct assay_backend. */
void assay_tick_cuda(struct assay_backend *backend);
const char *assay_library_matmul_cuda(struct assay_backend *backend, const struct assay_op *op,
                                      struct assay_error *err);

/* ATTENTION with `bf16`, if its scores need not reach memory: whether that is so, the workspace,
 * and the backward kernel. */
bool assay_takes_flash_bf16(const struct assay_op *op);
size_t assay_flash_bf16_bytes(const struct assay_op *op);
assay_backward_kernel assay_flash_bf16_backward_cuda;

/* The steps of MATMUL that come before and after cuBLAS. */
assay_kernel assay_matmul_prologue_cuda, assay_matmul_epilogue_cuda;

/* MATMUL with `bf16`, but for its epilogue; and the workspace of that. */
assay_kernel assay_matmul_bf16_cuda;
size_t assay_matmul_bf16_bytes(const struct assay_op *op);

/* Copies a matrix of F32, whose `stride` counts values. Each row of the copy is filled up with
 * zeros to a multiple of 8 values. */
void assay_round_to_bf16_cuda(struct assay_backend *backend, void *to, const float *from,
                              size_t rows, size_t cols, size_t stride);

/* HADAMARD, which its own backward kernel runs too, with `accumulate`. */
assay_kernel assay_hadamard_cuda;

/* A matrix of F32 or of BF16. Its stride counts values. */
struct assay_gemm_operand {
    void *data;
    size_t rows, cols, stride;
    bool bf16, transposed;
};

/* c = kept c + scale a b, by the kernel that cuBLAS chooses. `c` is F32, and the others have one
 * type. */
void assay_gemm_cuda(struct assay_backend *backend, struct assay_gemm_operand c, float kept,
                     float scale, struct assay_gemm_operand a, struct assay_gemm_operand b);

/* Whether this build holds code that the current card can run. */
cudaError_t assay_probe_kernels_cuda(void);

/* The newest generation in this build that is not after the card's. */
int assay_code_generation_cuda(int card_generation);

void assay_cublas_close(struct assay_cublas *cublas);

#ifdef __cplusplus
}
#endif

#endif
