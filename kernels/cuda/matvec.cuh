/* What the two kernels for a few rows share. */
#ifndef ASSAY_KERNELS_CUDA_MATVEC_CUH
#define ASSAY_KERNELS_CUDA_MATVEC_CUH

#include <type_traits>

#include "kernels/cuda/formats.cuh"

/* The formats of matvec_codes.cu. The others are matvec.cu's. */
template <typename Format>
constexpr bool has_even_codes =
    std::is_same_v<Format, q4_0_format> || std::is_same_v<Format, q8_0_format> ||
    std::is_same_v<Format, q4_k_format> || std::is_same_v<Format, q5_k_format> ||
    std::is_same_v<Format, q6_k_format>;

/* For EXPERTS, each pick counts as a token. */
struct matvec_job {
    rows out, in, weight;
    const float *row_scale, *bias;
    const int32_t *experts; /* of each row of `out`; NULL for MATMUL */
    int tokens, rows_per_input;
    float scale;
    bool accumulate;

    matvec_job() = default;

    matvec_job(const assay_op *op)
        : out(op->out), in(op->in), weight(op->weight), row_scale(op->in.row_scale),
          bias((const float *)op->bias.data), experts(op->routing.expert),
          tokens((int)op->out.rows), rows_per_input((int)(op->out.rows / op->in.rows)),
          scale(experts ? 1 : op->scale), accumulate(op->accumulate)
    {
    }

    __device__ int input_row(int token) const
    {
        return experts ? token / rows_per_input : token;
    }

    __device__ const char *input(int token) const
    {
        return in.row<char>(input_row(token));
    }

    __device__ size_t first_weight_row(int token) const
    {
        return experts ? (size_t)experts[token] * out.cols : 0;
    }
};

/* One value of the result. What it needs is asked for early, so that no block ends by waiting. */
struct matvec_result {
    float *target; /* NULL if this thread has none */
    float guard, bias, before;

    __device__ matvec_result(const matvec_job &job, int output, int token, bool wanted)
        : target(wanted && output < job.out.cols && token < job.tokens
                     ? job.out.row<float>(token) + output
                     : nullptr),
          guard(target && job.row_scale ? job.row_scale[job.input_row(token)] : 1),
          bias(target && job.bias ? job.bias[output] : 0),
          before(target && job.accumulate ? *target : 0)
    {
    }

    __device__ void store(const matvec_job &job, float sum) const
    {
        *target = before + job.scale * (sum * guard + bias);
    }
};

static inline bool is_few_rows(const assay_op *op)
{
    size_t tokens =
        op->kind == ASSAY_OP_EXPERTS ? op->routing.picks / op->routing.used : op->out.rows;
    return op->weight.stored && op->in.type->id == ASSAY_F16 && op->in.cols % 32 == 0 &&
           tokens <= ASSAY_VECTOR_ROWS;
}

static inline void add_matvec(assay_backend *backend, assay_kernel *launcher,
                              const assay_type *type)
{
    add_kernel(backend, "matvec", ASSAY_OP_MATMUL, launcher, is_few_rows, ASSAY_MATVEC, type);
    add_kernel(backend, "experts_matvec", ASSAY_OP_EXPERTS, launcher, is_few_rows, ASSAY_MATVEC,
               type);
}

#endif
