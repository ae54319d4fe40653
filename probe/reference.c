#include "probe/reference.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/random.h"
#include "probe/attention.h"
#include "probe/compare.h"
#include "probe/matmul.h"
#include "probe/support.h"

enum {
    BF16_PRECISION = 15, /* ggml's GGML_PREC_BF16 */
    ATTENTION_SOURCES = 6,
    ATTENTION_PARAMS = 5, /* the last two are hints */
};

/* Operations in fp32: a long sum, or an approximate exponential or root. */
static const char fp32_ops[] =
    "TOP_K_MASK DUP CPY CONT GET_ROWS SET_ROWS SET ACC CONCAT REPEAT PAD ROLL FILL TRI DIAG "
    "DIAG_MASK_INF "
    "ADD ADD1 ADD_ID SUB MUL DIV SCALE CLAMP SQR SQRT LOG EXP NEG ABS RELU SILU SIGMOID TANH "
    "SOFTPLUS SWIGLU SWIGLU_OAI REGLU SUM SUM_ROWS MEAN CUMSUM NORM RMS_NORM L2_NORM GROUP_NORM "
    "SOFT_MAX SSM_CONV";
static const double fp32_tolerance = 2e-4;
/* Any other may use fp16 operands, as the CPU's GELU and the GPU's delta nets do. */
static const double fp16_tolerance = 5e-3;
/* RoPE's angle is a position times a frequency that is a few dozen roundings of fp32 off. Vulkan
 * promises its sine only to 2^-11. */
static const double rope_tolerance = 1e-3, rope_tolerance_a_position = 2e-6;
/* For a matmul or attention that only the build can compute: both its back ends round activations
 * to 8 bits. */
static const double int8_tolerance = 0.1;

bool probe_picks(const struct ggml_tensor *node)
{
    return probe_is_op(node, "ARGSORT TOP_K");
}

double probe_tolerance(const struct ggml_tensor *node, const struct probe_memory *before)
{
    if (probe_is_matmul_or_attention(node))
        return int8_tolerance;
    if (!probe_is_op(node, "ROPE ROPE_BACK"))
        return probe_is_among(ggml.op_desc(node), fp32_ops) ? fp32_tolerance : fp16_tolerance;
    const struct probe_tensor positions = probe_look_up(before, probe_sources(node)[1]);
    double last = 0;
    for (size_t i = 0; positions.data && i < positions.ne[0]; i++)
        last = fmax(last, fabs((double)((const int32_t *)positions.data)[i]));
    return rope_tolerance + rope_tolerance_a_position * last;
}

static void *open_cpu(void)
{
    void *cpu = ggml.backend_init_by_type(0, NULL);
    if (!cpu)
        probe_give_up("this build has no CPU back end to compare with");
    void (*set_threads)(void *, int) =
        (void (*)(void *, int))probe_backend_function(cpu, "ggml_backend_set_n_threads");
    void (*use_plain_code)(void *, bool) =
        (void (*)(void *, bool))probe_backend_function(cpu, "ggml_backend_cpu_set_use_ref");
    if (set_threads)
        set_threads(cpu, (int)assay_min(probe_page->plan.threads, 8));
    if (use_plain_code)
        use_plain_code(cpu, true);
    return cpu;
}

union clone {
    struct ggml_tensor tensor;
    char bytes[GGML_TENSOR_ROOM];
};

/* It has no sources, and belongs to no buffer. */
static struct ggml_tensor *clone_onto(union clone *clone, const struct ggml_tensor *tensor,
                                      char *data)
{
    memcpy(clone, tensor, ggml_layout.extra);
    memset(probe_sources(&clone->tensor), 0, ggml_layout.view - ggml_layout.sources);
    *probe_storage(&clone->tensor) = (struct ggml_storage){.data = data};
    clone->tensor.buffer = NULL;
    return &clone->tensor;
}

char *probe_run_on_cpu(const struct ggml_tensor *node, const struct probe_memory *before)
{
    static void *cpu;
    static struct ggml_graph *graph;
    if (!cpu) {
        cpu = open_cpu();
        graph = ggml.new_graph(ggml.init((struct ggml_init_params){1 << 20, NULL, true}));
    }
    const struct ggml_tensor *root = probe_root(node);
    char *result;
    if (root == node)
        result = probe_alloc_bytes(ggml.nbytes(root));
    else
        result = probe_duplicate(before, root);
    union clone *clones = probe_alloc(1 + ggml_layout.source_count, sizeof *clones);
    struct ggml_tensor *copy = clone_onto(clones, node, probe_view_in(node, result).data);
    bool is_ready = true;
    for (size_t s = 0; s < ggml_layout.source_count; s++) {
        const struct ggml_tensor *source = probe_sources(node)[s];
        if (!source)
            continue;
        char *data = probe_root(source) == root ? probe_view_in(source, result).data
                                                : probe_look_up(before, source).data;
        is_ready &= data || probe_is_empty(source);
        probe_sources(copy)[s] = clone_onto(&clones[1 + s], source, data);
    }
    graph->nodes[0] = copy;
    graph->node_count = 1;
    const bool has_run = is_ready && ggml.backend_supports_op(cpu, copy) &&
                         ggml.backend_graph_compute_async(cpu, graph) == 0;
    ggml.backend_synchronize(cpu);
    free(clones);
    if (!has_run) {
        free(result);
        return NULL;
    }
    return result;
}

/* A result may be far smaller than its terms. How much that matters for these inputs is measured,
 * by moving them a little. The other operands of RoPE and softmax are frequencies and masks. */
static char *run_perturbed(const struct ggml_tensor *node, const struct probe_memory *before,
                           double amount)
{
    struct probe_memory moved = {.earlier = before};
    const size_t count =
        probe_is_op(node, "ROPE ROPE_BACK SOFT_MAX") ? 1 : ggml_layout.source_count;
    for (size_t s = 0; s < count; s++) {
        const struct ggml_tensor *source = probe_sources(node)[s];
        struct ggml_tensor *root = source ? probe_root(source) : NULL;
        if (!root || probe_is_empty(source) || probe_is_weight(root) ||
            probe_find_copy(&moved, root))
            continue;
        const struct probe_tensor view =
            probe_view_in(source, probe_keep(&moved, root, probe_duplicate(before, root))->data);
        probe_perturb(&view, amount, false, s);
    }
    char *result = probe_run_on_cpu(node, &moved);
    probe_memory_free(&moved);
    return result;
}

static struct probe_deviation judge_by_cpu(const struct ggml_tensor *node,
                                           const struct probe_memory *before,
                                           const struct probe_tensor *result)
{
    /* Where scores tie, it may choose either, and its result does not show the scores. */
    if (probe_is_op(node, "ARGMAX"))
        return (struct probe_deviation){0};
    char *expected = probe_run_on_cpu(node, before);
    if (!expected)
        return (struct probe_deviation){0};
    const struct probe_tensor reference = probe_view_in(node, expected),
                              first = probe_look_up(before, probe_sources(node)[0]);
    const double tolerance = probe_tolerance(node, before);
    struct probe_deviation deviation;
    if (probe_picks(node))
        deviation = probe_compare_picks(result, &reference, &first, probe_is_op(node, "ARGSORT"));
    else
        deviation = probe_compare(result, &reference, NULL, tolerance);

    char *moved = NULL;
    if (probe_is_wrong(&deviation) && !probe_picks(node) && tolerance < int8_tolerance)
        moved = run_perturbed(node, before, tolerance / PROBE_PERTURBATION_FACTOR);
    if (moved) {
        const struct probe_tensor perturbed = probe_view_in(node, moved);
        deviation = probe_compare(result, &reference, &perturbed, tolerance);
    }
    free(moved);
    free(expected);
    return deviation;
}

static float float_param(const struct ggml_tensor *node, size_t index)
{
    float value;
    memcpy(&value, &node->params[index], sizeof value);
    return value;
}

/* A later build may give the operation an operand or a setting that we would not apply. */
static bool is_familiar(const struct ggml_tensor *node, size_t sources, size_t params)
{
    bool familiar = true;
    for (size_t s = sources; s < ggml_layout.source_count; s++)
        familiar &= !probe_sources(node)[s];
    for (size_t i = params; i < GGML_PARAMS; i++)
        familiar &= !node->params[i];
    return familiar;
}

static struct probe_deviation judge_by_ours(const struct probe_split *split, size_t index,
                                            const struct probe_memory *before,
                                            const struct probe_tensor *result)
{
    const struct ggml_tensor *node = split->nodes[index];
    const uint64_t seed = assay_random_stream(split->tokens.first, index);
    struct probe_tensor in[ATTENTION_SOURCES];
    for (size_t s = 0; s < ATTENTION_SOURCES; s++) {
        const struct ggml_tensor *source = probe_sources(node)[s];
        in[s] = probe_look_up(before, source);
        if (source && (!in[s].data || probe_is_empty(source)))
            return (struct probe_deviation){0};
    }
    if (probe_is_matmul(node) && is_familiar(node, probe_is_op(node, "MUL_MAT") ? 2 : 3, 4)) {
        const char *forced = getenv("GGML_CUDA_CUBLAS_COMPUTE_TYPE");
        const bool asks_bf16 =
            node->params[0] == BF16_PRECISION || (forced && strcasecmp(forced, "bf16") == 0);
        const struct probe_matmul matmul = {
            .result = *result,
            .weights = in[0],
            .input = in[1],
            .experts = in[2],
            .wants_bf16 = split->arithmetic.has_bf16 && asks_bf16,
            .of_cache = !strstr(ggml.get_name(probe_root(probe_sources(node)[0])), ".weight")};
        return probe_judge_matmul(&matmul, &split->arithmetic, seed);
    }
    if (probe_is_matmul(node) || !is_familiar(node, ATTENTION_SOURCES, ATTENTION_PARAMS))
        return (struct probe_deviation){0};
    const struct probe_attention attention = {.result = *result,
                                              .q = in[0],
                                              .k = in[1],
                                              .v = in[2],
                                              .mask = in[3],
                                              .sinks = in[4],
                                              .kv_rows = in[5],
                                              .scale = float_param(node, 0),
                                              .max_bias = float_param(node, 1),
                                              .softcap = float_param(node, 2)};
    return probe_judge_attention(&attention, &split->arithmetic, seed);
}

/* The sample may miss a value that is not finite. Any operand that has one excuses it, even in an
 * unused cell of a cache. */
static bool overflows(const struct ggml_tensor *node, const struct probe_memory *before,
                      const struct probe_tensor *result)
{
    if (probe_is_finite(result))
        return false;
    for (size_t s = 0; s < (probe_is_matmul(node) ? 2 : 3); s++) {
        const struct probe_tensor operand = probe_look_up(before, probe_sources(node)[s]);
        if (!probe_is_finite(&operand))
            return false;
    }
    return true;
}

struct probe_deviation probe_judge_node(const struct probe_split *split, size_t index,
                                        const struct probe_memory *before, char *result)
{
    const struct ggml_tensor *node = split->nodes[index];
    const struct probe_tensor actual = probe_view_in(node, result);
    struct probe_deviation deviation = {0};
    if (probe_is_matmul_or_attention(node))
        deviation = judge_by_ours(split, index, before, &actual);
    if (!deviation.has_reference)
        return judge_by_cpu(node, before, &actual);
    if (overflows(node, before, &actual))
        deviation.error = deviation.excess = INFINITY;
    return deviation;
}
