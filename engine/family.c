#include "engine/family.h"

#include <stdio.h>
#include <string.h>

const struct assay_family *const assay_families[] = {
    &assay_gpt2,      &assay_llama,  &assay_qwen2,     &assay_qwen3,  &assay_granitemoe,
    &assay_qwen3moe,  &assay_olmoe,  &assay_gemma3,    &assay_gemma4, &assay_gpt_oss,
    &assay_deepseek2, &assay_qwen35, &assay_qwen35moe, NULL,
};

const struct assay_family *assay_family_by_name(const char *name, struct assay_error *err)
{
    struct assay_buffer known = {0};
    const struct assay_family *const *family = assay_families;
    for (; *family && strcmp((*family)->name, name) != 0; family++)
        assay_buffer_printf(&known, "%s%s", known.size ? ", " : "", (*family)->name);
    if (!*family)
        assay_fail(err, "the family '%s' is not supported (these are: %s)", name,
                   known.data ? known.data : "");
    assay_buffer_free(&known);
    return *family;
}

int assay_fail_unrunnable(struct assay_error *err)
{
    return assay_fail(
        err,
        "%s. You can still quantize a GGUF file of it (assay quantize, with --imatrix "
        "FILE) and compare two llama.cpp builds on one (assay kld FILE --llama-cpp A "
        "--llama-cpp B)",
        err->message);
}

void assay_role_tensor_name(char out[64], const struct assay_family *family, enum assay_role role,
                            size_t layer, bool bias)
{
    const char *name = family->has[role].name ? family->has[role].name : assay_roles[role].name,
               *suffix = bias                     ? ".bias"
                         : assay_roles[role].bare ? ""
                                                  : ".weight";
    if (assay_part_of(role) == ASSAY_IN_LAYER)
        snprintf(out, 64, "blk.%zu.%s%s", layer, name, suffix);
    else
        snprintf(out, 64, "%s%s", name, suffix);
}
