/* Pieces that the kernels share: rows as the device sees them, reductions, and launching. */
#ifndef ASSAY_KERNELS_CUDA_COMMON_CUH
#define ASSAY_KERNELS_CUDA_COMMON_CUH

#include <ctype.h>
#include <cuda_bf16.h>

#include "gguf/rounding.h"
#include "kernels/cuda/internal.h"

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

/* As the back end's `generation`, in device code. Host code gets Ampere's. */
#ifdef __CUDA_ARCH__
constexpr int CODE_GENERATION = __CUDA_ARCH__ / 100;
#else
constexpr int CODE_GENERATION = 8;
#endif

/* A view without its pointer into the host's table of types. */
struct rows {
    char *data;
    size_t stride;
    int cols;
    assay_type_id type;

    rows() = default;

    rows(const assay_view &view)
        : data((char *)view.data), stride(view.stride), cols((int)view.cols),
          type(view.type ? view.type->id : ASSAY_F32)
    {
    }

    template <typename T> __device__ T *row(size_t r) const
    {
        return (T *)(data + r * stride);
    }
};

__device__ __forceinline__ uint32_t pack_pair(float low, float high)
{
    __half2 pair = __floats2half2_rn(low, high);
    return *(uint32_t *)&pair;
}

__device__ __forceinline__ uint32_t pack_bf16_pair(float low, float high)
{
    __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return *(uint32_t *)&pair;
}

/* Eight values in fp16 or in BF16, for one 16-byte store. */
template <uint32_t pack(float, float) = pack_pair>
__device__ __forceinline__ uint4 pack_halves(const float (&x)[8])
{
    return {pack(x[0], x[1]), pack(x[2], x[3]), pack(x[4], x[5]), pack(x[6], x[7])};
}

/* Values 8g to 8g + 7 of a row of a float type or of Q8_0. The row is 16-byte aligned,
 * unless it is quantized. */
__device__ __forceinline__ void load_group(float (&x)[8], const char *row, assay_type_id type,
                                           int g)
{
    if (type == ASSAY_Q8_0) {
        assay_decode_q8_0(x, (const assay_block_q8_0 *)row + g / 4, g % 4);
    } else if (type == ASSAY_F32) {
        *(float4 *)x = ((const float4 *)row)[2 * g];
        *(float4 *)(x + 4) = ((const float4 *)row)[2 * g + 1];
    } else {
        alignas(16) uint16_t halves[8];
        *(uint4 *)halves = ((const uint4 *)row)[g];
        for (int j = 0; j < 8; j++)
            x[j] = type == ASSAY_F16 ? assay_from_f16(halves[j]) : assay_from_bf16(halves[j]);
    }
}

/* One value of a matmul input, which is F16 or F32. */
__device__ __forceinline__ void store_value(const rows &to, size_t r, int col, float value)
{
    if (to.type == ASSAY_F16)
        to.row<__half>(r)[col] = __float2half_rn(value);
    else
        to.row<float>(r)[col] = value;
}

/* The device's clock, in nanoseconds. */
__device__ __forceinline__ uint64_t now()
{
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

struct add {
    template <typename T> __device__ T operator()(T a, T b) const
    {
        return a + b;
    }
};

struct larger {
    template <typename T> __device__ T operator()(T a, T b) const
    {
        return a > b ? a : b;
    }
};

/* Combines `x` over each aligned group of `lanes` lanes, a power of two. All of them get the
 * result.
 */
template <typename T, typename Combine>
__device__ __forceinline__ T warp_reduce(T x, Combine combine, int lanes = WARP)
{
    for (int step = 1; step < lanes; step *= 2)
        x = combine(x, __shfl_xor_sync(ALL_LANES, x, step));
    return x;
}

/* Combines `x` over the block, in a fixed order. Every thread must call it, and gets the result. */
template <typename T, typename Combine> __device__ T block_reduce(T x, Combine combine)
{
    __shared__ T parts[WARP];
    x = warp_reduce(x, combine);
    __syncthreads(); /* the last call's readers are done */
    if (threadIdx.x % WARP == 0)
        parts[threadIdx.x / WARP] = x;
    __syncthreads();
    x = parts[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++)
        x = combine(x, parts[warp]);
    return x;
}

static inline unsigned blocks_for(size_t items, size_t per_block)
{
    return (unsigned)((items + per_block - 1) / per_block);
}

/* Whether a block can have so much shared memory. A kernel that needs more than Turing's is in the
 * table only if this holds. */
static inline bool has_shared_memory(const assay_backend *backend, size_t bytes)
{
    return bytes <= ((const assay_cuda *)backend)->shared_bytes;
}

/* What a launch asks for. Any amount but 0 has to state its bound, which the compiler checks. */
class dynamic_shared
{
    explicit dynamic_shared(size_t bytes) : bytes(bytes)
    {
    }

  public:
    const size_t bytes;

    dynamic_shared(std::nullptr_t) : bytes(0)
    {
    }

    /* `bytes`, or else MOST, for a kernel that has STATIC bytes of its own as well. */
    template <size_t MOST, size_t STATIC = 0> static dynamic_shared portable(size_t bytes = MOST)
    {
        static_assert(MOST + STATIC <= ASSAY_AMPERE_SHARED_BYTES, "too much for some cards");
        assert(bytes <= MOST);
        return dynamic_shared(bytes);
    }

    /* For a kernel that is only in the table if is_hopper. */
    template <size_t BYTES> static dynamic_shared hopper()
    {
        static_assert(BYTES <= ASSAY_HOPPER_SHARED_BYTES, "too much for Hopper");
        return dynamic_shared(BYTES);
    }
};

/* More than 48 KiB in all must be asked for. */
template <typename Kernel>
void allow_shared(const assay_backend *backend, Kernel *kernel, dynamic_shared shared)
{
    assert(has_shared_memory(backend, shared.bytes));
    if (shared.bytes > 32 * 1024)
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             (int)shared.bytes);
}

/* Queues `kernel` unless the back end has failed, and remembers it if the launch does. */
template <typename... Parameters, typename... Arguments>
void launch(assay_backend *backend, const char *name, void (*kernel)(Parameters...), dim3 grid,
            unsigned threads, dynamic_shared shared, Arguments... arguments)
{
    assay_cuda *cuda = (assay_cuda *)backend;
    if (backend->failed)
        return;
    allow_shared(backend, kernel, shared);
    kernel<<<grid, threads, shared.bytes, cuda->stream>>>(arguments...);
    assay_cuda_ok(cuda, cudaGetLastError(), name);
}

/* A decoding step is hundreds of short kernels. Each may start as soon as the one before it has,
 * and so fetch its weights while the earlier ones work. It calls this before it touches anything
 * else. */
__device__ __forceinline__ void await_inputs()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Asks for the 32 bytes around an address to be brought into the L2 cache. */
__device__ __forceinline__ void prefetch(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/* Launches a kernel that calls await_inputs: early, if it is for a few `tokens` and overlap is on.
 */
template <typename... Parameters, typename... Arguments>
void launch_in_step(assay_backend *backend, const assay_op *op, size_t tokens,
                    void (*kernel)(Parameters...), dim3 grid, unsigned threads,
                    dynamic_shared shared, Arguments... arguments)
{
    assay_cuda *cuda = (assay_cuda *)backend;
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    bool wanted =
        cuda->generation >= 9 && tokens <= ASSAY_VECTOR_ROWS && !(op->off & ASSAY_OVERLAP);
    cudaLaunchConfig_t settings = {grid,         threads, shared.bytes,
                                   cuda->stream, &early,  wanted ? 1u : 0u};
    allow_shared(backend, kernel, shared);
    if (!backend->failed)
        assay_cuda_ok(cuda, cudaLaunchKernelEx(&settings, kernel, arguments...), op->kernel->name);
}

/* Appends a kernel to the table, and returns its entry for more to be said. A kernel of one `type`
 * gets that type's name after its own. */
static inline assay_kernel_entry &add_kernel(assay_backend *backend, const char *name,
                                             assay_op_kind kind, assay_kernel *launcher,
                                             bool (*takes)(const assay_op *) = nullptr,
                                             unsigned needs = 0, const assay_type *type = nullptr)
{
    assay_kernel_entry entry = {"", kind, launcher, takes, needs, nullptr, type, 0};
    snprintf(entry.name, sizeof entry.name, "%s%s%s", name, type ? "_" : "",
             type ? type->name : "");
    for (char &c : entry.name)
        c = (char)tolower(c);
    assay_add_kernels(backend, &entry, 1);
    return backend->kernels[backend->kernel_count - 1];
}

#endif
