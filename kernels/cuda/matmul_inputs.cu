/* The kernels on either side of a matmul. NORM, GROUP_NORM and ACTIVATE make its input, which in
 * fp16 is guarded against overflow; the prologue and epilogue undo the guard and add the bias. One
 * block owns a row. */
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/matmul_inputs.cuh"
#include "kernels/exponential.h"

namespace
{

constexpr int THREADS = 256, WIDE_THREADS = 1024;

/* A row that is said to be WHOLE has no bias either. */
template <bool WHOLE>
__global__ void __launch_bounds__(THREADS)
    norm_kernel(matmul_input out, rows in, const float *gain, const float *bias, float epsilon,
                bool centred)
{
    for (int i = 8 * threadIdx.x; blockIdx.x == 0 && i < in.cols; i += 8 * blockDim.x)
        prefetch(gain + i);
    await_inputs();
    const float *x = in.row<float>(blockIdx.x);
    const int cols = in.cols;
    float centre = 0, squares = 0;
    if (centred) { /* in doubles, since a value near the mean keeps little but the mean's error */
        double sum = 0;
        for (int i = threadIdx.x; i < cols; i += blockDim.x)
            sum += x[i];
        centre = (float)(block_reduce(sum, add()) / cols);
    }
    const auto quad = [=](int q) { return load_quad<WHOLE>(x, q, cols); };
    each_quad(cols, quad, [&](int q, float4 v) {
        const float values[4] = {v.x, v.y, v.z, v.w};
        for (int j = 0; j < 4; j++)
            squares += WHOLE || 4 * q + j < cols ? (values[j] - centre) * (values[j] - centre) : 0;
    });
    float factor = 1 / sqrtf(block_reduce(squares, add()) / cols + epsilon);

    write_matmul_input(out, [=](int q) {
        float4 y = each(quad(q), load_quad<WHOLE>(gain, q, cols),
                        [=](float v, float g) { return (v - centre) * factor * g; });
        return !WHOLE && bias ? each(y, load_quad<WHOLE>(bias, q, cols), add()) : y;
    });
}

/* Each group has `slices` warps, or else each warp has several groups. */
__global__ void __launch_bounds__(THREADS)
    group_norm_kernel(matmul_input out, rows in, rows gains, float epsilon)
{
    __shared__ float squares[ASSAY_MAX_NORM_GROUPS], factors[ASSAY_MAX_NORM_GROUPS];
    static_assert(THREADS / WARP <= ASSAY_MAX_NORM_GROUPS, "a slice has a place");
    await_inputs();
    const float4 *x = in.row<float4>(blockIdx.x);
    const int quads = gains.cols / 4, groups = in.cols / gains.cols, warps = blockDim.x / WARP,
              slices = max(warps / groups, 1);
    for (int item = threadIdx.x / WARP; item < groups * slices; item += warps) {
        const float4 *group = x + item / slices * quads;
        float sum = 0;
#pragma unroll BATCH
        for (int q = item % slices * WARP + threadIdx.x % WARP; q < quads; q += slices * WARP) {
            const float4 v = group[q];
            sum += v.x * v.x + v.y * v.y + (v.z * v.z + v.w * v.w);
        }
        sum = warp_reduce(sum, add());
        if (threadIdx.x % WARP == 0)
            squares[item] = sum;
    }
    __syncthreads();
    if ((int)threadIdx.x < groups) {
        float sum = 0;
        for (int slice = 0; slice < slices; slice++)
            sum += squares[threadIdx.x * slices + slice];
        factors[threadIdx.x] = 1 / sqrtf(sum / gains.cols + epsilon);
    }
    __syncthreads();
    write_matmul_input(out, [=](int q) {
        const int group = (unsigned)q / quads;
        const float factor = factors[group];
        return each(x[q], gains.row<float4>(group)[q - group * quads],
                    [=](float v, float g) { return v * factor * g; });
    });
}

template <bool WHOLE>
__global__ void __launch_bounds__(WIDE_THREADS)
    activate_kernel(matmul_input out, rows in, rows other, activation function)
{
    await_inputs();
    const float *x = in.row<float>(blockIdx.x);
    const float *factor = other.data ? other.row<float>(blockIdx.x) : x;
    write_matmul_input(out, [=](int q) {
        return each(load_quad<WHOLE>(x, q, in.cols), load_quad<WHOLE>(factor, q, in.cols),
                    [=](float v, float f) { return function(v) * (other.data ? f : 1); });
    });
}

template <assay_activation KIND>
__device__ __forceinline__ float shaped(float v, float scale, float inverse)
{
    if (KIND == ASSAY_SOFT_CAP)
        return scale * tanhf(v * inverse) + 0 * v;
    if (KIND == ASSAY_SIGMOID)
        return assay_sigmoid(v);
    if (KIND == ASSAY_SOFTPLUS)
        return assay_softplus(scale * v) / scale;
    if (KIND == ASSAY_CLAMPED_SILU) {
        v *= assay_sigmoid(v);
        return v > scale ? scale : v;
    }
    v = v > 7 ? 7 : v;
    return v * assay_sigmoid(1.702f * v);
}

/* For the activations that GATED lacks. `out` may be `in`. */
template <assay_activation KIND>
__global__ void __launch_bounds__(WIDE_THREADS)
    shape_kernel(matmul_input out, rows in, rows other, float scale)
{
    await_inputs();
    const float *x = in.row<float>(blockIdx.x);
    const float *factor = other.data ? other.row<float>(blockIdx.x) : x, inverse = 1 / scale;
    write_matmul_input(out, [=](int q) {
        return each(load_quad<false>(x, q, in.cols), load_quad<false>(factor, q, in.cols),
                    [=](float v, float f) {
                        if (KIND == ASSAY_CLAMPED)
                            f = (f > 7 ? 7 : f < -7 ? -7 : f) + 1;
                        if (KIND == ASSAY_CLAMPED_SILU)
                            f = f > scale ? scale : f < -scale ? -scale : f;
                        const float y = shaped<KIND>(v, scale, inverse);
                        return other.data ? y * f : y;
                    });
    });
}

/* `in` has one value for each head of `heads`. A head is whole quads. */
template <assay_activation KIND>
__global__ void __launch_bounds__(WIDE_THREADS)
    gate_heads_kernel(matmul_input out, rows in, rows heads, float scale)
{
    await_inputs();
    const float *x = in.row<float>(blockIdx.x), *factor = heads.row<float>(blockIdx.x);
    const int quads = heads.cols / in.cols / 4;
    write_matmul_input(out, [=](int q) {
        const float gate = shaped<KIND>(x[q / quads], scale, 1 / scale);
        const float4 f = load_quad<true>(factor, q, heads.cols);
        return float4{gate * f.x, gate * f.y, gate * f.z, gate * f.w};
    });
}

/* out[r] = out[r] * row_scale[r]^(+1 or -1) + bias_scale * bias. A warp owns a row, and leaves at
 * once if there is nothing to do. */
__global__ void __launch_bounds__(THREADS)
    rescale_kernel(rows out, size_t row_count, const float *row_scale, bool invert,
                   const float *bias, float bias_scale)
{
    size_t r = (size_t)blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP;
    if (r >= row_count)
        return;
    float scale = row_scale ? row_scale[r] : 1;
    if (scale == 1 && !bias)
        return;
    scale = invert ? 1 / scale : scale;
    float *y = out.row<float>(r);
#pragma unroll 4
    for (int i = threadIdx.x % WARP; i < out.cols; i += WARP)
        y[i] = y[i] * scale + (bias ? bias_scale * bias[i] : 0);
}

void rescale(assay_backend *backend, const assay_op *op, bool invert, const void *bias)
{
    launch(backend, "rescale", rescale_kernel, blocks_for(op->out.rows, THREADS / WARP), THREADS, 0,
           op->out, op->out.rows, op->in.row_scale, invert, (const float *)bias, op->scale);
}

void launch_norm(assay_backend *backend, const assay_op *op)
{
    const unsigned threads = threads_for_row(op->in.cols, THREADS);
    const bool plain = op->in.cols % 4 == 0 && !op->bias.data;
    launch_in_step(backend, op, op->out.rows, plain ? norm_kernel<true> : norm_kernel<false>,
                   (unsigned)op->out.rows, threads, 0, matmul_input(op), op->in,
                   (const float *)op->weight.data, (const float *)op->bias.data, op->epsilon,
                   op->centre);
}

void launch_group_norm(assay_backend *backend, const assay_op *op)
{
    launch_in_step(backend, op, op->out.rows, group_norm_kernel, (unsigned)op->out.rows,
                   threads_for_row(op->in.cols, THREADS), 0, matmul_input(op), op->in, op->weight,
                   op->epsilon);
}

/* Nothing is summed, so the size of a block changes no bit. A few rows need large ones to be quick.
 */
unsigned activation_threads(const assay_op *op)
{
    return op->out.rows <= ASSAY_VECTOR_ROWS ? WIDE_THREADS
                                             : threads_for_row(op->out.cols, THREADS);
}

void launch_activate(assay_backend *backend, const assay_op *op)
{
    launch_in_step(backend, op, op->out.rows,
                   op->in.cols % 4 ? activate_kernel<false> : activate_kernel<true>,
                   (unsigned)op->out.rows, activation_threads(op), 0, matmul_input(op), op->in,
                   op->factor, activation(op));
}

template <assay_activation KIND, bool BY_HEAD = false>
void add_shape(assay_backend *backend, const char *name)
{
    add_kernel(
        backend, name, ASSAY_OP_ACTIVATE,
        [](assay_backend *on, const assay_op *op) {
            auto *kernel = shape_kernel<KIND>;
            if constexpr (BY_HEAD)
                kernel = gate_heads_kernel<KIND>;
            launch_in_step(on, op, op->out.rows, kernel, (unsigned)op->out.rows,
                           activation_threads(op), 0, matmul_input(op), op->in, op->factor,
                           op->scale);
        },
        [](const assay_op *op) {
            return op->activation == KIND && (op->head_dim != 0) == BY_HEAD;
        });
}

} // namespace

void assay_add_matmul_inputs_cuda(assay_backend *backend, const assay_type *)
{
    add_kernel(backend, "norm", ASSAY_OP_NORM, launch_norm);
    add_kernel(backend, "group_norm", ASSAY_OP_GROUP_NORM, launch_group_norm, nullptr,
               ASSAY_FUSION | ASSAY_TENSOR_CORES);
    add_shape<ASSAY_SIGMOID>(backend, "activate_sigmoid");
    add_shape<ASSAY_SOFT_CAP>(backend, "activate_soft_cap");
    add_shape<ASSAY_CLAMPED>(backend, "activate_clamped");
    add_shape<ASSAY_SOFTPLUS>(backend, "activate_softplus");
    add_shape<ASSAY_CLAMPED_SILU>(backend, "activate_clamped_silu");
    add_shape<ASSAY_SIGMOID, true>(backend, "activate_sigmoid_heads");
    add_shape<ASSAY_SOFTPLUS, true>(backend, "activate_softplus_heads");
    add_kernel(backend, "activate", ASSAY_OP_ACTIVATE, launch_activate);
}

/* The sum so far is brought to the matmul input's scale, exactly, so that cuBLAS can add to it. */
void assay_matmul_prologue_cuda(assay_backend *backend, const assay_op *op)
{
    if (op->accumulate && op->in.row_scale)
        rescale(backend, op, true, nullptr);
}

void assay_matmul_epilogue_cuda(assay_backend *backend, const assay_op *op)
{
    if (op->in.row_scale || op->bias.data)
        rescale(backend, op, false, op->bias.data);
}
