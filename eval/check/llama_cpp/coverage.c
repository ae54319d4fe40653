#include "eval/check/llama_cpp/coverage.h"

#include <math.h>
#include <stdio.h>

#include "eval/results.h"

static void add_tally(struct assay_probe_page *totals, const struct assay_probe_tally *tally)
{
    struct assay_probe_tally *total = totals->tallies, *end = total + totals->tally_count;
    while (total < end && !assay_same_tally(total, tally))
        total++;
    if (total < end) {
        total->count += tally->count;
        total->costs += tally->costs;
        total->excess = fmax(total->excess, tally->excess);
    } else if (totals->tally_count < ASSAY_PROBE_MAX_TALLIES) {
        totals->tallies[totals->tally_count++] = *tally;
    }
}

static void add_backend(struct assay_probe_page *totals, const struct assay_probe_backend *backend)
{
    size_t at = 0;
    while (at < totals->backend_count && strcmp(totals->backends[at].name, backend->name) != 0)
        at++;
    if (at < totals->backend_count)
        totals->backends[at].multiplications += backend->multiplications;
    else if (at < ASSAY_PROBE_MAX_BACKENDS)
        totals->backends[totals->backend_count++] = *backend;
}

static void add_kernel(struct assay_probe_page *totals, const char name[ASSAY_PROBE_KERNEL_NAME])
{
    size_t at = 0;
    while (at < totals->kernel_count && strcmp(totals->kernels[at], name) != 0)
        at++;
    if (at == totals->kernel_count && at < ASSAY_PROBE_MAX_KERNELS)
        memcpy(totals->kernels[totals->kernel_count++], name, ASSAY_PROBE_KERNEL_NAME);
}

void assay_coverage_add(struct assay_probe_page *totals, const struct assay_probe_page *page)
{
    memcpy(totals->version, page->version, sizeof totals->version);
    if (page->no_cupti[0])
        memcpy(totals->no_cupti, page->no_cupti, sizeof totals->no_cupti);
    totals->evaluations += page->evaluations;
    totals->fusions += page->fusions;
    totals->unordered += page->unordered;
    totals->changed_by_cut += page->changed_by_cut;
    if (page->least_runs && (!totals->least_runs || page->least_runs < totals->least_runs))
        totals->least_runs = page->least_runs;
    for (size_t i = 0; i < page->tally_count; i++)
        add_tally(totals, &page->tallies[i]);
    for (size_t i = 0; i < page->backend_count; i++)
        add_backend(totals, &page->backends[i]);
    for (size_t i = 0; i < page->kernel_count; i++)
        add_kernel(totals, page->kernels[i]);
}

/* The build may still be writing, so this trusts no count. HIP and MUSA compile CUDA's kernels. */
enum assay_activation_rounding assay_activations_seen(const struct assay_probe_page *page)
{
    const struct assay_probe_backend *busiest = page->backends;
    for (size_t i = 1; i < ASSAY_PROBE_MAX_BACKENDS; i++)
        if (page->backends[i].multiplications > busiest->multiplications)
            busiest = &page->backends[i];
    const bool has_cuda_kernels = memcmp(busiest->name, "CUDA", 4) == 0 ||
                                  memcmp(busiest->name, "ROCm", 4) == 0 ||
                                  memcmp(busiest->name, "MUSA", 4) == 0;
    return has_cuda_kernels ? ASSAY_LLAMA_CUDA : ASSAY_LLAMA_CPU;
}

/* This trusts no count either. CUDA's own kernels take up to 16 tokens, and their sums in fp16 are
 * far shorter than cuBLAS's. */
bool assay_cublas_sums_seen(const struct assay_probe_page *page)
{
    if (page->most_tokens <= 16)
        return false;
    for (size_t i = 0; i < ASSAY_PROBE_MAX_TALLIES; i++) {
        const struct assay_probe_tally *tally = &page->tallies[i];
        if (tally->precision == ASSAY_FP16_SUMS && memcmp(tally->backend, "CUDA", 4) == 0 &&
            memcmp(tally->op, "MUL_MAT", sizeof "MUL_MAT") == 0 &&
            memcmp(tally->type, "f16", sizeof "f16") == 0)
            return true;
    }
    return false;
}

static bool is_attention(const struct assay_probe_tally *tally)
{
    return strcmp(tally->op, "FLASH_ATTN_EXT") == 0;
}

double assay_unimitated_cost(const struct assay_probe_page *totals, bool attention)
{
    double most = 0;
    for (size_t i = 0; i < totals->tally_count; i++) {
        const struct assay_probe_tally *tally = &totals->tallies[i];
        const bool is_imitated =
            tally->precision <= ASSAY_FP16_OPERANDS || tally->precision == ASSAY_INT8_ACTIVATIONS;
        if (is_attention(tally) ? attention : !is_imitated)
            most = fmax(most, tally->costs / (double)tally->count);
    }
    return most;
}

/* TF32 rounds as fp16 does, and is what CUDA does to F32 weights. */
static const char *precision_name(const struct assay_probe_tally *tally)
{
    static const char *const names[] = {
        [ASSAY_FP32] = "fp32",
        [ASSAY_FP16_OPERANDS] = "fp16 operands",
        [ASSAY_BF16_OPERANDS] = "bf16 operands",
        [ASSAY_FP16_SUMS] = "fp16 sums",
        [ASSAY_INT8_ACTIVATIONS] = "8-bit activations",
        [ASSAY_FP8_ACTIVATIONS] = "fp8 activations",
        [ASSAY_FP4_ACTIVATIONS] = "4-bit activations",
    };
    const bool is_tf32 = assay_starts_with(tally->backend, "CUDA") && !is_attention(tally) &&
                         strcmp(tally->type, "f32") == 0 && tally->precision != ASSAY_FP32;
    return is_tf32 ? "TF32" : names[tally->precision];
}

/* The setting that turns a loss of precision off; NULL if llama.cpp has none. */
static const char *switch_for(const struct assay_probe_tally *tally)
{
    static const struct {
        const char *backend, *precision, *setting;
    } switches[] = {
        {"CUDA", "TF32", "NVIDIA_TF32_OVERRIDE=0"},
        {"CUDA", "fp16 sums", "GGML_CUDA_CUBLAS_COMPUTE_TYPE=f32"},
        {"CUDA", "bf16 operands", "GGML_CUDA_CUBLAS_COMPUTE_TYPE=f32"},
        {"CUDA", "8-bit activations", "cmake -DGGML_CUDA_FORCE_CUBLAS=ON, for large batches"},
        {"CUDA", "4-bit activations", "GGML_CUDA_MMQ_PREC=q8"},
        {"Vulkan", "fp16 sums", "GGML_VK_DISABLE_F16=1"},
        {"Vulkan", "fp16 operands", "GGML_VK_DISABLE_F16=1"},
        {"Vulkan", "8-bit activations", "GGML_VK_DISABLE_INTEGER_DOT_PRODUCT=1"},
        {"CPU", "8-bit activations", "cmake -DGGML_BLAS=ON, for large batches"},
    };
    if (is_attention(tally))
        return tally->precision == ASSAY_INT8_ACTIVATIONS ? "-ctk f16" : NULL;
    for (size_t i = 0; i < ASSAY_COUNT(switches); i++)
        if (assay_starts_with(tally->backend, switches[i].backend) &&
            strcmp(precision_name(tally), switches[i].precision) == 0)
            return switches[i].setting;
    return NULL;
}

static bool lose_same_precision(const struct assay_probe_tally *a,
                                const struct assay_probe_tally *b)
{
    return strcmp(a->backend, b->backend) == 0 && is_attention(a) == is_attention(b) &&
           strcmp(precision_name(a), precision_name(b)) == 0;
}

static json_t *precision_json(const struct assay_probe_page *totals)
{
    const struct assay_probe_tally *all = totals->tallies, *end = all + totals->tally_count;
    json_t *array = json_array();
    for (const struct assay_probe_tally *tally = all; tally < end; tally++) {
        double costs = 0, count = 0;
        bool is_first = tally->precision != ASSAY_FP32;
        for (const struct assay_probe_tally *other = all; other < end; other++) {
            if (!lose_same_precision(tally, other))
                continue;
            is_first &= other >= tally;
            costs += other->costs;
            count += (double)other->count;
        }
        if (is_first)
            json_array_append_new(
                array, json_pack("{ss ss so sI so ss?}", "what", precision_name(tally), "in",
                                 is_attention(tally) ? "attention" : "matmuls", "backend",
                                 assay_json_string(assay_string_of(tally->backend)), "count",
                                 (json_int_t)count, "cost", assay_json_number(costs / count),
                                 "switch", switch_for(tally)));
    }
    return array;
}

static json_t *replay_json(const struct assay_probe_page *totals)
{
    json_t *ops = json_array(), *replay = json_object();
    size_t judged = 0, unjudged = 0;
    double excess = 0;
    for (size_t i = 0; i < totals->tally_count; i++) {
        const struct assay_probe_tally *tally = &totals->tallies[i];
        json_t *op = json_object();
        assay_result_set_text(op, "op", tally->op);
        assay_result_set_text(op, "backend", tally->backend);
        assay_result_set_text(op, "type", tally->type);
        assay_result_set_text(op, "precision", precision_name(tally));
        assay_result_set_count(op, "count", tally->count);
        assay_result_set_real(op, "worst_excess", tally->has_reference ? tally->excess : NAN);
        json_array_append_new(ops, op);
        if (tally->has_reference)
            judged += tally->count;
        else
            unjudged += tally->count;
        excess = fmax(excess, tally->excess);
    }
    assay_result_set_count(replay, "evaluations", totals->evaluations);
    assay_result_set_count(replay, "operations", judged);
    assay_result_set_count(replay, "without_reference", unjudged);
    assay_result_set_count(replay, "fusions", totals->fusions);
    assay_result_set_count(replay, "least_runs", totals->least_runs);
    assay_result_set_count(replay, "unordered_sums", totals->unordered);
    assay_result_set_count(replay, "changed_by_cuts", totals->changed_by_cut);
    assay_result_set_real(replay, "worst_excess", excess);
    assay_result_set_text(replay, "ggml", totals->version);
    json_object_set_new(replay, "ops", ops);
    return replay;
}

json_t *assay_coverage_json(const struct assay_probe_page *totals)
{
    json_t *backends = json_array(), *kernels = json_array();
    double all = 0;
    for (size_t i = 0; i < totals->backend_count; i++)
        all += totals->backends[i].multiplications;
    for (size_t i = 0; i < totals->backend_count; i++) {
        json_t *backend = json_object();
        assay_result_set_text(backend, "name", totals->backends[i].name);
        assay_result_set_text(backend, "device", totals->backends[i].description);
        assay_result_set_real(backend, "share", totals->backends[i].multiplications / all);
        json_array_append_new(backends, backend);
    }
    for (size_t i = 0; i < totals->kernel_count; i++)
        json_array_append_new(kernels, assay_json_string(assay_string_of(totals->kernels[i])));
    return json_pack("{so so so s{so}}", "replay",
                     totals->evaluations ? replay_json(totals) : json_null(), "precision",
                     precision_json(totals), "backends", backends, "kernels", "ran", kernels);
}

void assay_list_gaps(json_t *not_covered, const struct assay_probe_page *totals)
{
    char line[320];
    for (size_t i = 0; i < totals->tally_count; i++) {
        const struct assay_probe_tally *tally = &totals->tallies[i];
        snprintf(line, sizeof line, "%s of %s on %s, which has no reference (%zu nodes)", tally->op,
                 tally->type, tally->backend, tally->count);
        if (!tally->has_reference)
            json_array_append_new(not_covered, assay_json_string(assay_string_of(line)));
    }
    snprintf(line, sizeof line, "the names of CUDA kernels: %s", totals->no_cupti);
    if (totals->no_cupti[0])
        json_array_append_new(not_covered, assay_json_string(assay_string_of(line)));
}
