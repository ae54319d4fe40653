#include "engine/family.h"

#include <stdio.h>
#include <string.h>

const struct assay_role_info assay_roles[ASSAY_ROLE_LIMIT] = {
    [ASSAY_TOKEN_EMBD] = {"token_embd", ASSAY_IN_EMBEDDING, ASSAY_WIDTH, ASSAY_VOCABULARY,
                          .stacked = false},
    [ASSAY_POSITION_EMBD] = {"position_embd", ASSAY_IN_EMBEDDING, ASSAY_WIDTH, ASSAY_CONTEXT,
                             .stacked = false},
    [ASSAY_ATTN_NORM] = {"attn_norm", ASSAY_IN_LAYER, ASSAY_WIDTH, ASSAY_ONE, .stacked = false},
    [ASSAY_ATTN_QKV] = {"attn_qkv", ASSAY_IN_LAYER, ASSAY_WIDTH, ASSAY_QKV_WIDTH,
                        .reads = ASSAY_ATTN_NORM},
    [ASSAY_ATTN_Q] = {"attn_q", ASSAY_IN_LAYER, ASSAY_WIDTH, ASSAY_QUERY_WIDTH,
                      .reads = ASSAY_ATTN_NORM},
    [ASSAY_ATTN_K] = {"attn_k", ASSAY_IN_LAYER, ASSAY_WIDTH, ASSAY_KEY_WIDTH,
                      .reads = ASSAY_ATTN_NORM},
    [ASSAY_ATTN_V] = {"attn_v", ASSAY_IN_LAYER, ASSAY_WIDTH, ASSAY_KEY_WIDTH,
                      .reads = ASSAY_ATTN_NORM},
    [ASSAY_ATTN_Q_NORM] = {"attn_q_norm", ASSAY_IN_LAYER, ASSAY_HEAD_SIZE, ASSAY_ONE,
                           .stacked = false},
    [ASSAY_ATTN_K_NORM] = {"attn_k_norm", ASSAY_IN_LAYER, ASSAY_HEAD_SIZE, ASSAY_ONE,
                           .stacked = false},
    [ASSAY_ATTN_OUTPUT] = {"attn_output", ASSAY_IN_LAYER, ASSAY_QUERY_WIDTH, ASSAY_WIDTH,
                           .reads = ASSAY_ATTN_V},
    [ASSAY_FFN_NORM] = {"ffn_norm", ASSAY_IN_LAYER, ASSAY_WIDTH, ASSAY_ONE, .stacked = false},
    [ASSAY_FFN_GATE] = {"ffn_gate", ASSAY_IN_LAYER, ASSAY_WIDTH, ASSAY_FFN_WIDTH,
                        .reads = ASSAY_FFN_NORM},
    [ASSAY_FFN_UP] = {"ffn_up", ASSAY_IN_LAYER, ASSAY_WIDTH, ASSAY_FFN_WIDTH,
                      .reads = ASSAY_FFN_NORM},
    [ASSAY_FFN_DOWN] = {"ffn_down", ASSAY_IN_LAYER, ASSAY_FFN_WIDTH, ASSAY_WIDTH,
                        .reads = ASSAY_FFN_UP},
    [ASSAY_FFN_ROUTER] = {"ffn_gate_inp", ASSAY_IN_LAYER, ASSAY_WIDTH, ASSAY_EXPERTS,
                          .reads = ASSAY_FFN_NORM},
    [ASSAY_FFN_GATE_EXPERTS] = {"ffn_gate_exps", ASSAY_IN_LAYER, ASSAY_WIDTH, ASSAY_FFN_WIDTH,
                                .stacked = true, .reads = ASSAY_FFN_NORM},
    [ASSAY_FFN_UP_EXPERTS] = {"ffn_up_exps", ASSAY_IN_LAYER, ASSAY_WIDTH, ASSAY_FFN_WIDTH,
                              .stacked = true, .reads = ASSAY_FFN_NORM},
    [ASSAY_FFN_DOWN_EXPERTS] = {"ffn_down_exps", ASSAY_IN_LAYER, ASSAY_FFN_WIDTH, ASSAY_WIDTH,
                                .stacked = true, .reads = ASSAY_FFN_UP_EXPERTS},
    [ASSAY_OUTPUT_NORM] = {"output_norm", ASSAY_IN_HEAD, ASSAY_WIDTH, ASSAY_ONE, .stacked = false},
    [ASSAY_OUTPUT] = {"output", ASSAY_IN_HEAD, ASSAY_WIDTH, ASSAY_VOCABULARY,
                      .reads = ASSAY_OUTPUT_NORM},
};

const struct assay_family *const assay_families[] = {
    &assay_gpt2, &assay_llama, &assay_qwen2, &assay_qwen3, &assay_granitemoe, NULL,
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

void assay_role_tensor_name(char out[64], enum assay_role role, size_t layer, bool bias)
{
    const char *suffix = bias ? "bias" : "weight";
    if (assay_roles[role].part == ASSAY_IN_LAYER)
        snprintf(out, 64, "blk.%zu.%s.%s", layer, assay_roles[role].name, suffix);
    else
        snprintf(out, 64, "%s.%s", assay_roles[role].name, suffix);
}
