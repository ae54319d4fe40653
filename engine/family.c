#include "engine/family.h"

#include <stdio.h>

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
    const char *name = family->has[role].name ? family->has[role].name : assay_roles[role].name;
    const char *suffix = assay_roles[role].bare ? "" : ".weight";
    if (bias)
        suffix = ".bias";
    if (assay_part_of(role) == ASSAY_IN_LAYER)
        snprintf(out, 64, "blk.%zu.%s%s", layer, name, suffix);
    else
        snprintf(out, 64, "%s%s", name, suffix);
}
