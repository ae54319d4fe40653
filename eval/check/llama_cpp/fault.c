#include "eval/check/llama_cpp/fault.h"

#include <math.h>

struct assay_build_fault assay_fault_of(const struct assay_probe_finding *found)
{
    const enum assay_cause cause =
        found->cause == ASSAY_RACE ? ASSAY_BITS_DIFFER : ASSAY_OUT_OF_BOUND;
    return (struct assay_build_fault){.cause = cause, .found = *found};
}

static size_t kernels_kept(const struct assay_probe_site *site)
{
    return assay_min(site->kernel_count, ASSAY_PROBE_SITE_KERNELS);
}

/* In the order of their launches. */
static const char *kernel_at(const struct assay_probe_site *site, size_t index)
{
    const size_t launch = site->kernel_count - kernels_kept(site) + index;
    return site->kernels[launch % ASSAY_PROBE_SITE_KERNELS];
}

const char *assay_main_kernel(const struct assay_probe_site *site)
{
    static const char *const helpers[] = {"quantize", "convert",      "_ids_helper",
                                          "mask_to",  "batched_ptrs", "memset"};
    for (size_t i = 0; i < kernels_kept(site); i++) {
        bool helps = false;
        for (size_t h = 0; h < ASSAY_COUNT(helpers); h++)
            helps |= strstr(kernel_at(site, i), helpers[h]) != NULL;
        if (!helps)
            return kernel_at(site, i);
    }
    return site->kernel_count ? kernel_at(site, 0) : NULL;
}

bool assay_same_fault(const struct assay_build_fault *a, const struct assay_build_fault *b)
{
    const struct assay_probe_site *x = &a->found.site, *y = &b->found.site;
    const char *one = assay_main_kernel(x), *other = assay_main_kernel(y);
    return a->cause == b->cause && x->layer == y->layer && strcmp(x->op, y->op) == 0 &&
           strcmp(x->backend, y->backend) == 0 && strcmp(one ? one : "", other ? other : "") == 0;
}

static void append_error(struct assay_buffer *out, double error)
{
    if (!isfinite(error))
        assay_buffer_puts(out, "not finite");
    else
        assay_buffer_printf(out, error < 0.1 ? "off by %.2g%%" : "off by %.0f%%", 100 * error);
}

static void append_site(struct assay_buffer *out, const struct assay_build_fault *fault)
{
    const struct assay_probe_site *site = &fault->found.site;
    if (fault->cause == ASSAY_WRONG_GRAPH) {
        if (site->layer < 0)
            assay_buffer_puts(out, "the head");
        else
            assay_buffer_printf(out, "layer %ld", site->layer);
        return;
    }

    if (site->layer >= 0)
        assay_buffer_printf(out, "layer %ld%s, ", site->layer,
                            site->op[0] ? "" : " or just before it");
    if (site->fusion[0])
        assay_buffer_printf(out, "fused %s", site->fusion);
    else
        assay_buffer_puts(out, site->op[0] ? site->op : "the whole graph");
    assay_buffer_printf(out, " on %s", site->backend);
    const char *kernel = assay_main_kernel(site);
    if (kernel)
        assay_buffer_printf(out, ", kernel %s", kernel);
}

void assay_append_fault(struct assay_buffer *out, const struct assay_build_fault *fault)
{
    const struct assay_probe_finding *found = &fault->found;
    append_site(out, fault);
    assay_buffer_puts(out, ": ");
    if (fault->cause == ASSAY_CRASH || fault->cause == ASSAY_HANG)
        assay_buffer_puts(out, fault->cause == ASSAY_CRASH ? "crashed" : "hung");
    else if (fault->cause == ASSAY_WRONG_GRAPH && found->site.layer < 0)
        assay_buffer_puts(out, "departs");
    else
        append_error(out, found->error);
    if (fault->cause == ASSAY_WRONG_GRAPH)
        assay_buffer_puts(out, " from assay's engine, though each operation is right");
    else
        assay_buffer_printf(out, ", in %zu of %zu runs", found->bad_runs, found->runs);
}

void assay_append_fault_reason(struct assay_buffer *out, const struct assay_build_fault *fault)
{
    const struct assay_probe_finding *found = &fault->found;
    const size_t tokens = found->site.place.tokens.end - found->site.place.tokens.first;
    if (fault->cause == ASSAY_CRASH || fault->cause == ASSAY_HANG)
        assay_buffer_printf(out, "it %s", fault->detail);
    else if (fault->cause == ASSAY_WRONG_GRAPH)
        assay_buffer_puts(out, "this is the first part of the model whose output, from the build's "
                               "own input, is further from assay's than rounding explains");
    else if (found->cause == ASSAY_RACE)
        assay_buffer_printf(out, "the bits of %s vary between runs from the same inputs",
                            found->site.tensor);
    else if (found->cause == ASSAY_WRONG_UNCUT)
        assay_buffer_printf(
            out,
            "%s is the first output that is right when the graph runs in pieces and "
            "wrong when it runs whole, as with a stale CUDA graph",
            found->site.tensor);
    else if (found->cause == ASSAY_WRONG_FUSION)
        assay_buffer_printf(
            out, "%s and the nodes fused with it are right one by one, and wrong together",
            found->site.tensor);
    else
        assay_buffer_printf(out, "%s is wrong in a replay", found->site.tensor);
    if (fault->cause == ASSAY_OUT_OF_BOUND && isfinite(found->excess))
        assay_buffer_printf(out, ", by %.3g times its bound", found->excess);
    if (tokens)
        assay_buffer_printf(out, ", in an evaluation of %zu token%s", tokens,
                            tokens > 1 ? "s" : "");
}

static json_t *text_or_null(const char *text)
{
    return text && *text ? assay_json_string(assay_string_of(text)) : json_null();
}

static json_t *file_or_null(const struct assay_build_fault *fault, const char *ending, bool exists)
{
    char path[PATH_MAX];
    struct assay_error ignored;
    if (!exists || !fault->evidence[0] ||
        assay_path(path, &ignored, "%s%s", fault->evidence, ending) != 0)
        return json_null();
    return text_or_null(path);
}

json_t *assay_fault_json(const struct assay_build_fault *fault)
{
    static const struct assay_build_fault none = {.found = {.site.layer = -1, .error = NAN}};
    if (!fault)
        fault = &none;
    const struct assay_probe_site *site = &fault->found.site;
    const size_t tokens = site->place.tokens.end - site->place.tokens.first;
    json_t *kernels = json_array();
    for (size_t i = 0; i < kernels_kept(site); i++)
        json_array_append_new(kernels, text_or_null(kernel_at(site, i)));
    return json_pack("{so so so so so so so so so so so so so}", "layer",
                     site->layer >= 0 ? json_integer(site->layer) : json_null(), "op",
                     text_or_null(site->op), "tensor", text_or_null(site->tensor), "backend",
                     text_or_null(site->backend), "kernel", text_or_null(assay_main_kernel(site)),
                     "kernels", kernels, "fusion", text_or_null(site->fusion), "tokens",
                     tokens ? json_integer((json_int_t)tokens) : json_null(), "error",
                     assay_json_number(fault->found.error), "nodes",
                     text_or_null(fault->found.nodes), "evidence",
                     file_or_null(fault, ".graph", fault->has_graph), "test_file",
                     file_or_null(fault, ".txt", fault->found.test_lines[0]), "upstream_report",
                     file_or_null(fault, ".md", true));
}

size_t assay_likely_workarounds(const char *switches[4], const struct assay_build_fault *fault)
{
    /* An empty `op` stands for any fault that one node does not explain. */
    static const struct {
        const char *backend, *op, *setting;
    } workarounds[] = {
        {"", "FLASH_ATTN_EXT", "-fa off"},
        {"CUDA", "", "GGML_CUDA_DISABLE_FUSION=1"},
        {"CUDA", "", "GGML_CUDA_DISABLE_GRAPHS=1"},
        {"Vulkan", "", "GGML_VK_DISABLE_FUSION=1"},
        {"Vulkan", "MUL_MAT", "GGML_VK_DISABLE_F16=1"},
        {"Vulkan", "MUL_MAT", "GGML_VK_DISABLE_INTEGER_DOT_PRODUCT=1"},
        {"CPU", "", "GGML_CPU_DISABLE_FUSION=1"},
        {"CPU", "MUL_MAT", "--no-repack"},
    };
    const struct assay_probe_site *site = &fault->found.site;
    const bool is_one_node = site->op[0] && !site->fusion[0] && fault->cause != ASSAY_BITS_DIFFER;
    size_t count = 0;
    for (size_t i = 0; i < ASSAY_COUNT(workarounds) && count < 4 && site->backend[0]; i++)
        if (assay_starts_with(site->backend, workarounds[i].backend) &&
            (workarounds[i].op[0] ? assay_starts_with(site->op, workarounds[i].op) : !is_one_node))
            switches[count++] = workarounds[i].setting;
    return count;
}
