#include "gguf/quantizable.h"

#include <string.h>

/* These are llama-quantize's. */
/* clang-format off */
static const char *const copied_parts[] = {
    "_norm.weight", "^position_embd.weight", "^token_types.weight", "attn_rel_b.weight",
    /* What picks experts or tokens. */
    "ffn_gate_inp.weight", "ffn_gate_tid2eid.weight", "engram_gate.weight",
    "indexer.k_proj.weight", "indexer.q_proj.weight",
    /* Gemma's. */
    "per_layer_model_proj", "altup", "laurel",
    /* Convolutions. */
    "ssm_conv1d", "shortconv.conv.weight", "conv2d_spatial.weight", "conv_dw", "^a.conv1d.",
    /* For images and sound. */
    ".position_embd", ".patch_embd", ".patch_merger", ".rel_pos", "sam.pos_embd", "sam.neck.",
    "sam.net_", "^a.gen.wav.quant.", "a.rvq.codebook", "mm.a.code_embd",
    /* RWKV's. */
    "time_mix_first.weight", "time_mix_w0.weight", "time_mix_w1.weight", "time_mix_w2.weight",
    "time_mix_v0.weight", "time_mix_v1.weight", "time_mix_v2.weight", "time_mix_a0.weight",
    "time_mix_a1.weight", "time_mix_a2.weight", "time_mix_g1.weight", "time_mix_g2.weight",
    "time_mix_decay_w1.weight", "time_mix_decay_w2.weight", "time_mix_lerp_fused.weight",
    NULL,
};
/* clang-format on */

bool assay_name_has_part(const char *name, const char *const *parts)
{
    for (; *parts; parts++) {
        const bool at_start = **parts == '^';
        if (at_start && assay_starts_with(name, *parts + 1))
            return true;
        if (!at_start && strstr(name, *parts))
            return true;
    }
    return false;
}

bool assay_is_quantizable(const struct assay_tensor *tensor)
{
    return tensor->rows > 1 && assay_holds_weights(tensor->type) &&
           assay_ends_with(tensor->name, "weight") &&
           !assay_name_has_part(tensor->name, copied_parts);
}
