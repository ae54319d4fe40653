"""Tiny random checkpoints saved by Transformers, and Transformers' own results on a checkpoint."""

import base64
import copy
import json
import random
from pathlib import Path

import pytest
import safetensors.torch
import sentencepiece
import tokenizers
import torch
import transformers
from tokenizers import pre_tokenizers as split
from tools import SAMPLE, edit_json, long
from transformers.convert_slow_tokenizer import bytes_to_unicode

VOCABULARY = 840  # a few more rows than there are tokens, as in published models
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"

WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {"llama-bpe": WORDS + r"\p{N}{1,3}" + REST, "qwen2": WORDS + r"\p{N}" + REST}

LEAD, UPPER, LOWER = (
    r"[^\r\n\p{L}\p{N}]?",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
)
PATTERNS["tekken"] = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}" + REST.replace(
    "]*", "/]*"
)

PATTERNS["qwen35"] = (
    PATTERNS["qwen2"].replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
)
ENDING = WORDS.split("|[")[0] + "?"
PATTERNS["gpt-4o"] = (
    rf"{LEAD}{UPPER}*{LOWER}+{ENDING}|{LEAD}{UPPER}+{LOWER}*{ENDING}|\p{{N}}{{1,3}}"
    + REST.replace("]*", "/]*")
)
PATTERNS["deepseek-v3"] = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]
PATTERNS["deepseek-llm"] = [
    "[\r\n]",
    "\\s?[A-Za-z\u00b5\u00c0-\u00d6]+",  # the start of a long list
    "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
    r"\s+$",
    "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+",
    r"\p{N}",
]
PATTERNS["flint"] = [
    *PATTERNS["deepseek-v3"][:2],
    PATTERNS["gpt-4o"].split(r"|\p{N}{1,3}")[0] + REST.replace(r"^\s\p{L}\p{N}", r"\p{P}\p{S}"),
]
LINE_BREAKS = r"(?:\r?\n)+(?!\r?\n)"
PATTERNS["laguna"] = [LINE_BREAKS, PATTERNS["qwen2"]]
PATTERNS["k2-horizon"] = PATTERNS["llama-bpe"].replace(
    r"?\p{L}+", r"?(?:\p{L}|\p{M}|\u200C|\u200D)+"
)
PATTERNS["kimi-k2"] = r"[\p{Han}]+|" + PATTERNS["gpt-4o"].replace("/]*", "]*").replace(
    r"\p{M}]", r"\p{M}&&[^\p{Han}]]"
)
HARMONY = ["<|start|>", "<|end|>", "<|return|>", "<|call|>", "<|channel|>"]

# Text that tests splitting. The tokenizers learn it too, so that a wrong split shows in the ids.
AWKWARD = [
    *["👩\u200d👩\u200d👧", "🇫🇷", "😀", "日本語のテキスト", "中文，", "한국어", "नमस्ते", "مرحبا"],
    *["é", "e\u0301", "ſ", "İ", "\ufeff", "▁", "\x04", "\x7f", "\x1c", "\x85", "\u180e"],
    *[" ", "  ", "     ", "\r", "\n", "\r\n", "\n\n\n", "\t", "\u00a0", "\u3000"],
    *["'s", "'S", "'LL", "'", "1", "12345", "½", "٣", "the", " The", "x", ".", "?!", "$", "~"],
    *["<think>", "<think>>", "<|im_end|>", "<|endoftext|>", "<s>", "<unk>", "\\n"],
    *["<|start|>", "<|end|>", "<|call|>", "<|channel>", "<eos>", "/", "。", "ա", "Ա", "camelCase"],
]


def awkward_text(seed, count):
    return "".join(random.Random(seed).choices(AWKWARD, k=count))


SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
SCALED = {"rope_theta": 500.0, "factor": 4.0}
STRETCHED = SCALED | {"original_max_position_embeddings": 64}
LLAMA3 = STRETCHED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}

MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.07,
    "logits_scaling": 1.5,
    "tie_word_embeddings": True,
}
GRANITE = MULTIPLIERS | {"intermediate_size": 256, "num_local_experts": 6, "num_experts_per_tok": 3}

EXPERTS = SIZES | {"intermediate_size": 64, "num_experts_per_tok": 3}
SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA = SIZES | {"sliding_window": 37, "final_logit_softcapping": 4.0, "head_dim": 64}
GEMMA3 = GEMMA | {
    "num_hidden_layers": 3,
    "layer_types": [SLIDING, FULL, SLIDING],
    "query_pre_attn_scalar": 64,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 100.0},
        FULL: SCALED | {"rope_type": "linear"},
    },
}
GEMMA4 = GEMMA | {
    "num_hidden_layers": 4,
    "intermediate_size": 256,
    "layer_types": [SLIDING, FULL] * 2,
    "global_head_dim": 128,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": VOCABULARY,
}
GEMMA4_MOE = GEMMA | {
    "layer_types": [SLIDING, FULL],
    "head_dim": 256,
    "global_head_dim": 512,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
    "hidden_size_per_layer_input": 0,
    "enable_moe_block": True,
    "num_experts": 6,
    "top_k_experts": 3,
    "moe_intermediate_size": 96,
}
GPT_OSS = EXPERTS | {
    "num_local_experts": 5,
    "sliding_window": 37,
    "rope_parameters": STRETCHED | {"rope_type": "yarn", "truncate": True},
}
DEEPSEEK = EXPERTS | {
    "num_key_value_heads": 4,
    "intermediate_size": 256,
    "moe_intermediate_size": 64,
    "n_routed_experts": 12,
    "first_k_dense_replace": 1,
    "routed_scaling_factor": 1.5,
    "kv_lora_rank": 96,
    "qk_nope_head_dim": 64,
    "qk_rope_head_dim": 32,
    "v_head_dim": 64,
}
DEEPSEEK3 = DEEPSEEK | {
    "q_lora_rank": 64,
    "n_group": 4,
    "topk_group": 2,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "rope_parameters": STRETCHED | {"rope_type": "yarn", "mscale": 0.7, "mscale_all_dim": 0.7},
}
QWEN35 = SIZES | {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", FULL, "linear_attention"],
    "head_dim": 64,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0, "mrope_section": [3, 3, 2]},
}
SMOLLM3 = {"num_hidden_layers": 5, "intermediate_size": 256, "pad_token_id": None}
QWEN_MOE = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 64}

# name: family, tokenizer, precision, settings
CASES = {
    "gpt2": ("gpt2", "gpt-2", "float32", {"n_layer": 2, "n_embd": 256, "n_head": 4}),
    "llama": ("llama", "smollm", "bfloat16", SIZES | {"tie_word_embeddings": True}),
    "llama3": ("llama", "llama-bpe", "bfloat16", SIZES | {"rope_parameters": LLAMA3}),
    "linear": (
        "llama",
        "spm",
        "float16",
        SIZES | {"rope_parameters": SCALED | {"rope_type": "linear"}, "attention_bias": True},
    ),
    "yarn": (
        "llama",
        "tekken",
        "float32",
        SIZES | {"rope_parameters": STRETCHED | {"rope_type": "yarn"}, "mlp_bias": True},
    ),
    "mistral": ("mistral", "spm", "bfloat16", SIZES | {"sliding_window": None, "head_dim": 32}),
    "granitemoe": ("granitemoe", "gpt-2", "bfloat16", SIZES | GRANITE),
    "qwen2": ("qwen2", "qwen2", "bfloat16", SIZES),
    "qwen3": ("qwen3", "qwen2", "float16", SIZES | {"head_dim": 128}),
}
FAMILIES = {
    "mixtral": ("mixtral", "spm", "bfloat16", EXPERTS | {"num_local_experts": 8}),
    "qwen3moe": ("qwen3_moe", "qwen2", "bfloat16", SIZES | QWEN_MOE | {"norm_topk_prob": True}),
    "olmoe": ("olmoe", "gpt-2", "bfloat16", EXPERTS | {"num_experts": 7, "num_key_value_heads": 4}),
    "gemma3": ("gemma3_text", "bare-spm", "bfloat16", GEMMA3),
    "gemma4": ("gemma4_text", "gemma4", "bfloat16", GEMMA4),
    "gemma4moe": ("gemma4_text", "gemma4", "bfloat16", GEMMA4_MOE),
    "gpt-oss": ("gpt_oss", "gpt-4o", "bfloat16", GPT_OSS),
    "deepseek-v2": ("deepseek_v2", "deepseek-llm", "bfloat16", DEEPSEEK | {"q_lora_rank": None}),
    "deepseek-v3": ("deepseek_v3", "deepseek-v3", "bfloat16", DEEPSEEK3),
    "qwen35": ("qwen3_5_text", "qwen35", "bfloat16", QWEN35),
    "qwen35moe": (
        "qwen3_5_moe_text",
        "qwen35",
        "bfloat16",
        QWEN35 | QWEN_MOE | {"shared_expert_intermediate_size": 96},
    ),
    "granite": ("granite", "smollm", "bfloat16", SIZES | MULTIPLIERS | {"mlp_bias": True}),
    "smollm3": ("smollm3", "llama-bpe", "bfloat16", SIZES | SMOLLM3),
}

# These are shrunk from the published configs.
QWEN_VL = SIZES | {
    "head_dim": 128,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [24, 20, 20]},
}
MINISTRAL = SIZES | {
    "head_dim": 32,
    "rope_parameters": STRETCHED
    | {"rope_type": "yarn", "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3},
}
QWEN_NEXT = QWEN35 | QWEN_MOE | {"shared_expert_intermediate_size": 96, "rope_parameters": None}
GLM = {"attention_bias": True, "head_dim": 32, "pad_token_id": None}
GLM_MOE = EXPERTS | {
    "intermediate_size": 256,
    "moe_intermediate_size": 64,
    "n_routed_experts": 12,
    "first_k_dense_replace": 1,
    "routed_scaling_factor": 2.5,
    "n_group": 4,
    "topk_group": 2,
}
GLM_LITE = DEEPSEEK | {"q_lora_rank": 64, "v_head_dim": 96, "scoring_func": "sigmoid"}
KIMI_ROPE = {"rope_type": "yarn", "beta_fast": 32.0, "beta_slow": 1.0, "mscale": 1.0}
KIMI = DEEPSEEK | {
    "q_lora_rank": 64,
    "n_group": 1,
    "topk_group": 1,
    "routed_scaling_factor": 2.827,
    "scoring_func": "sigmoid",
    "rope_parameters": STRETCHED | KIMI_ROPE | {"mscale_all_dim": 1.0},
}
MINIMAX = EXPERTS | {
    "num_local_experts": 8,
    "head_dim": 128,
    "rotary_dim": 64,
    "scoring_func": "sigmoid",
}
OLMO3 = SIZES | {
    "num_hidden_layers": 4,
    "intermediate_size": 256,
    "sliding_window": 37,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 500.0},
        FULL: STRETCHED | {"rope_type": "yarn"},
    },
}
PHI3 = SIZES | {
    "pad_token_id": None,
    "max_position_embeddings": 1024,
    "original_max_position_embeddings": 256,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.75,
        "short_factor": [1 + pair / 20 for pair in range(24)],
        "long_factor": [1.0 + pair for pair in range(24)],
    },
}
GEMMA2 = GEMMA | {"query_pre_attn_scalar": 64, "attn_logit_softcapping": 3.0}

# These follow the defaults of their classes, and the forms of the published configs.
MUSE = GEMMA | {"num_hidden_layers": 3, "qk_scale_factor": 1.7, "output_multiplier": 0.6}
SPARSE = SIZES | QWEN_MOE | {"head_dim": 32, "intermediate_size": 256, "pad_token_id": None}
HY_V3 = SPARSE | {"num_shared_experts": 2}
THREE_LAYERS = {
    "num_hidden_layers": 3,
    "layer_types": [FULL, SLIDING, SLIDING],
    "sliding_window": 37,
}
FLINT = (
    SPARSE
    | THREE_LAYERS
    | {
        "shared_expert_intermediate_size": 128,
        "mlp_only_layers": [0],
        "no_rope_layer_indices": [0],
        "scoring_func": "sigmoid",
    }
)
LAGUNA_YARN = STRETCHED | {"rope_type": "yarn", "beta_fast": 4.0, "beta_slow": 0.5}
LAGUNA = (
    SPARSE
    | THREE_LAYERS
    | {
        "shared_expert_intermediate_size": 96,
        "num_attention_heads_per_layer": [4, 6, 6],
        "moe_routed_scaling_factor": 2.5,
        "rope_parameters": {
            FULL: LAGUNA_YARN | {"partial_rotary_factor": 0.5},
            SLIDING: {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 1.0},
        },
    }
)
STEP = THREE_LAYERS | {
    "hidden_size": 256,
    "intermediate_size": 256,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "head_dim": 32,
    "num_attention_heads": 4,
    "num_attention_groups": 2,
    "attention_other_setting": {"num_attention_heads": 6, "num_attention_groups": 2},
    "rope_theta": [500.0, 100.0, 100.0],
    "partial_rotary_factors": [0.5, 1.0, 1.0],
    "rope_scaling": {name: value for name, value in LLAMA3.items() if name != "rope_theta"},
    "yarn_only_types": [FULL],
    "moe_layers_enum": "1,2",
    "moe_num_experts": 12,
    "moe_top_k": 3,
    "moe_intermediate_size": 64,
    "share_expert_dim": 96,
    "moe_router_activation": "sigmoid",
    "moe_router_scaling_factor": 3.0,
    "norm_expert_weight": True,
    "swiglu_limits": [0.0, 0.0, 1.5],
    "swiglu_limits_shared": [2.5, 0.0, 2.0],
}
K2 = SIZES | {
    "head_dim": 32,
    "rope_head_dim": 32,
    "rms_norm_eps": 1e-6,
    "layernorm_num_groups": 4,
    "query_key_norm": False,
    "rope_parameters": LAGUNA_YARN,
}
K2_MOVA = (
    K2
    | QWEN_MOE
    | {
        "intermediate_size": 256,
        "layernorm_num_groups": 2,
        "query_key_norm": True,
        "attention_gate_func": "softplus",
        "mlp_only_layers": [0],
        "num_shared_experts": 1,
        "norm_topk_prob": True,
        "moe_gate_bias": True,
        "router_score_func": "sigmoid",
        "router_scaling_factor": 2.5,
        "mova_num_experts": 5,
        "mova_num_experts_per_tok": 2,
    }
)
# A quick run compares these with Transformers and with llama.cpp's converter, and no more.
MORE_FAMILIES = {
    "qwen3vl": ("qwen3_vl", "qwen2", "bfloat16", QWEN_VL),
    "qwen3vlmoe": ("qwen3_vl_moe", "qwen2", "bfloat16", QWEN_VL | QWEN_MOE),
    "mistral-small": ("mistral3", "tekken", "bfloat16", SIZES | {"sliding_window": None}),
    "ministral3": ("ministral3", "tekken", "bfloat16", MINISTRAL),
    "qwen3next": ("qwen3_next", "qwen2", "bfloat16", QWEN_NEXT),
    "glm4moe": ("glm4_moe", "llama-bpe", "bfloat16", GLM_MOE | GLM | {"use_qk_norm": True}),
    "glm4": ("glm4", "llama-bpe", "bfloat16", SIZES | GLM),
    "glm4-flash": ("glm4_moe_lite", "llama-bpe", "bfloat16", GLM_LITE),
    "kimi-k25": ("kimi_k25", "tiktoken", "bfloat16", KIMI),
    "minimax-m2": ("minimax_m2", "gpt-4o", "bfloat16", MINIMAX),
    "olmo2": ("olmo2", "gpt-2", "bfloat16", SIZES),
    "olmo3": ("olmo3", "gpt-2", "bfloat16", OLMO3),
    # llama.cpp takes a model with phi3 in its name to have Phi-3's special tokens.
    "phi": ("phi3", "spm", "bfloat16", PHI3),
    "gemma2": ("gemma2", "bare-spm", "bfloat16", GEMMA2),
    "muse-glimmer": ("muse_glimmer", "gpt-4o", "bfloat16", MUSE),
    "hy_v3": ("hy_v3", "deepseek-v3", "bfloat16", HY_V3),
    "flint": ("flint", "qwen2", "bfloat16", FLINT),
    "laguna": ("laguna", "qwen2", "bfloat16", LAGUNA),
    "step35": ("step3p7", "deepseek-v3", "bfloat16", STEP),
    "k2-horizon": ("k2_horizon", "llama-bpe", "bfloat16", K2),
    "k2-mova": ("k2_horizon", "llama-bpe", "bfloat16", K2_MOVA),
}
FAMILIES |= MORE_FAMILIES
CASES |= FAMILIES
MORE_ARCHITECTURES = {*MORE_FAMILIES, "mistral3", "phi3"}
NOT_IN_TRANSFORMERS = ["k2-horizon", "k2-mova"]
IN_TRANSFORMERS = [case for case in CASES if case not in NOT_IN_TRANSFORMERS]

# The classes that Transformers has only with a vision tower.
TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
QWEN_TOWER = TOWER | {"depth": 2, "num_heads": 2, "out_hidden_size": 256}
TOWERS = {
    "qwen3_vl": QWEN_TOWER | {"deepstack_visual_indexes": [0]},
    "qwen3_vl_moe": QWEN_TOWER | {"deepstack_visual_indexes": [1]},
    "kimi_k25": TOWER | {"num_attention_heads": 2, "pos_emb_height": 4, "pos_emb_width": 4},
    "mistral3": TOWER | {"model_type": "pixtral", "num_attention_heads": 2, "head_dim": 16},
    "muse_glimmer": TOWER | {"num_attention_heads": 2, "pos_emb_height": 2, "pos_emb_width": 2},
    "step3p7": TOWER | {"num_attention_heads": 2, "image_size": 56},
}
WRAPPER_SIZES = {"muse_glimmer": {"out_hidden_size": 128, "projector_hidden_size": 32}}
IDS = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2}


def marked(names):
    """Cases or architectures as parameters, of which those of MORE_FAMILIES are long."""
    return [pytest.param(name, marks=[long] * (name in MORE_ARCHITECTURES)) for name in names]


def auto_class(family):
    if family in TOWERS:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def lessons(awkward):
    lines = SAMPLE.read_text().splitlines(keepends=True)
    return lines[:60] + [awkward_text(n, 20) for n in range(500)] if awkward else lines


def save_gemma4(folder):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<|channel>"]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=540, special_tokens=special, limit_alphabet=100, show_progress=False
    )
    tokenizer.train_from_iterator(lessons(True), trainer)
    content = json.loads(tokenizer.to_str())
    tokens = content["model"]["vocab"]
    for token in ["\n\n\n\n", *(f"<0x{byte:02X}>" for byte in range(256))]:
        tokens.setdefault(token, len(tokens))
    (folder / "tokenizer.json").write_text(json.dumps(content))
    return {"bos_token": "<bos>", "eos_token": "<eos>", "add_bos_token": True}


def splits(scheme):
    patterns = PATTERNS.get(scheme, [])
    return [
        split.Split(tokenizers.Regex(one), "merged_with_next" if one == LINE_BREAKS else "isolated")
        for one in ([patterns] if isinstance(patterns, str) else patterns)
    ]


def save_byte_level(folder, scheme):
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(ignore_merges=scheme in ("llama-bpe", "tekken"))
    )
    steps = [split.ByteLevel(add_prefix_space=False, use_regex=scheme not in PATTERNS)]
    steps[:0] = splits(scheme)
    if scheme == "smollm":
        steps.insert(0, split.Digits(individual_digits=True))
    later = scheme in ("qwen35", "gpt-4o", "deepseek-v3", "deepseek-llm")
    tokenizer.pre_tokenizer = split.Sequence(steps[-1:] if later else steps)  # merges cross pieces
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=800, initial_alphabet=split.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(lessons(later), trainer)
    tokenizer.pre_tokenizer = split.Sequence(steps)
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>", "<|endoftext|>"])
    tokenizer.add_tokens(["<think>", "<think>>"])
    tokenizer.add_special_tokens(HARMONY if scheme == "gpt-4o" else [])
    if scheme == "llama-bpe":
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single="<|im_start|> $A", special_tokens=[("<|im_start|>", 800)]
        )
    tokenizer.save(str(folder / "tokenizer.json"))
    return {"bos_token": "<|im_start|>", "eos_token": {"content": "<|im_end|>"}}


def save_tiktoken(folder):
    """As Kimi's is published, but for the code of its class."""
    special = save_byte_level(folder, "kimi-k2")
    content = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").unlink()
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    lines = [
        f"{base64.b64encode(bytes(map(byte_of.get, token))).decode()} {rank}\n"
        for token, rank in content["model"]["vocab"].items()
    ]
    (folder / "tiktoken.model").write_text("".join(lines))
    return special | {
        "added_tokens_decoder": {token.pop("id"): token for token in content["added_tokens"]},
        "tokenizer_class": "TikTokenTokenizer",
        "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
    }


def save_sentencepiece(folder, prefixed):
    with open(folder / "tokenizer.model", "wb") as out:
        sentencepiece.SentencePieceTrainer.train(
            input=str(SAMPLE),
            model_writer=out,
            model_type="bpe",
            vocab_size=800,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            add_dummy_prefix=prefixed,
            minloglevel=2,
        )
    return {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}


@torch.no_grad()
def randomize(model):
    for name, weight in model.state_dict().items():
        gain = weight.dim() == 1 and name.endswith(("weight", "scale", "scalar"))
        weight.normal_(1 if gain else 0, 0.3 if weight.dim() == 1 else 0.08)
        if name.endswith(("A_log", "dt_bias")):  # so that the delta net remembers
            weight.mul_(3).sub_(1.5)
        if name.endswith("q_norm.weight") and model.config.model_type.startswith("gemma4"):
            weight.mul_(len(weight) ** -0.5)  # its scores have no other scale
        if name.endswith(("sinks", "router.scale", "gate_up_proj_bias", "conv1d.weight")):
            weight.mul_(30 if "bias" in name else 6)


def save_tokenizer(folder, scheme):
    if scheme.endswith("spm"):
        special = save_sentencepiece(folder, scheme == "spm")
    elif scheme == "tiktoken":
        special = save_tiktoken(folder)
    else:
        special = save_gemma4(folder) if scheme == "gemma4" else save_byte_level(folder, scheme)
    (folder / "tokenizer_config.json").write_text(json.dumps(special | {"chat_template": TEMPLATE}))


def configure(case, **changes):
    family, _, _, settings = CASES[case]
    settings = copy.deepcopy(IDS | settings | changes)
    if family in TOWERS:
        text = settings | {"tie_word_embeddings": False}
        text |= {"model_type": "mistral"} if family == "mistral3" else {}
        settings = {"text_config": text, "vision_config": dict(TOWERS[family])}
        settings |= WRAPPER_SIZES.get(family, {})
        if family == "kimi_k25":
            settings |= {"tie_word_embeddings": False, "projection_hidden_size": 32}
    return transformers.AutoConfig.for_model(family, **settings)


def transpose_experts(tensors):
    for name in [name for name in tensors if ".experts." in name]:
        tensors[name] = tensors[name].mT


def publish_as_kimi(folder):
    """Transformers saves the text model's layers as blocks, and other names in the config."""

    def rename(tensors):
        for name in [name for name in tensors if name.startswith("language_model.")]:
            tensors[name.replace(".blocks.", ".layers.")] = tensors.pop(name)

    resave(folder, rename)
    text = json.loads((folder / "config.json").read_text())["text_config"]
    text |= {"model_type": "kimi_k2", "architectures": ["DeepseekV3ForCausalLM"]}
    classes = ["KimiK25ForConditionalGeneration"]
    edit_json(folder / "config.json", text_config=text, architectures=classes)


def k2_layer_shapes(settings, layer):
    hidden, size = settings["hidden_size"], settings["head_dim"]
    queries, keys = (settings[f"num_{kind}_heads"] * size for kind in ("attention", "key_value"))
    matrices = {"q_proj": (queries, hidden), "k_proj": (keys, hidden), "o_proj": (hidden, queries)}
    if settings["query_key_norm"]:
        matrices |= {"q_norm": (queries,), "k_norm": (keys,)}
    if settings.get("attention_gate_func"):
        matrices["gate_proj"] = (queries, hidden)
    shapes = {f"{name}_layernorm.weight": (hidden,) for name in ("input", "post_attention")}
    if layer in settings.get("mlp_only_layers", [layer]):
        matrices["v_proj"] = (keys, hidden)
        networks = {"mlp": settings["intermediate_size"]}
    else:
        count, for_values = settings["num_experts"], settings["mova_num_experts"]
        matrices |= {f"v_experts.{n}": (keys, hidden) for n in range(for_values)}
        for router, rows in ("mlp.gate", count), ("self_attn.v_router", for_values):
            shapes |= {f"{router}.weight": (rows, hidden), f"{router}.bias": (rows,)}
        names = ["mlp.shared_experts", *(f"mlp.experts.{n}" for n in range(count))]
        networks = dict.fromkeys(names, settings["moe_intermediate_size"])
    for name, inner in networks.items():
        shapes |= {f"{name}.{half}_proj.weight": (inner, hidden) for half in ("gate", "up")}
        shapes[f"{name}.down_proj.weight"] = (hidden, inner)
    return shapes | {f"self_attn.{name}.weight": shape for name, shape in matrices.items()}


def save_k2_horizon(folder, settings):
    """With the names that llama.cpp's converter takes."""
    table = (VOCABULARY, settings["hidden_size"])
    shapes = {"model.embed_tokens.weight": table, "lm_head.weight": table}
    shapes["model.norm.weight"] = table[1:]
    for layer in range(settings["num_hidden_layers"]):
        own = k2_layer_shapes(settings, layer)
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in own.items()}
    tensors = {
        name: torch.normal(
            float("norm" in name), 0.3 if len(shape) == 1 else 0.08, shape
        ).bfloat16()
        for name, shape in shapes.items()
    }
    folder.mkdir(parents=True)
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    names = {"model_type": "k2_horizon", "architectures": ["K2HorizonForCausalLM"]}
    (folder / "config.json").write_text(json.dumps(names | IDS | settings))
    (folder / "generation_config.json").write_text("{}")


def save(folder, case, **changes):
    _, scheme, precision, settings = CASES[case]
    torch.manual_seed(len(case))
    if case in NOT_IN_TRANSFORMERS:
        save_k2_horizon(folder, settings | changes)
        save_tokenizer(folder, scheme)
        return
    config = configure(case, **changes)
    model = auto_class(config.model_type).from_config(config)
    randomize(model)
    model.to(getattr(torch, precision)).save_pretrained(folder, max_shard_size="1MB")
    save_tokenizer(folder, scheme)
    if case == "qwen3vlmoe":  # as published
        resave(folder, transpose_experts)
    if case == "step35":  # likewise
        edit_json(folder / "config.json", text_config=IDS | settings | changes)
    if case == "kimi-k25":
        publish_as_kimi(folder)


def resave(folder, change):
    """`change` gets the stored tensors by name."""
    tensors = {}
    for path in folder.glob("model*.safetensors*"):
        if path.suffix == ".safetensors":
            tensors |= safetensors.torch.load(path.read_bytes())
        path.unlink()
    change(tensors)
    whole = {name: tensor.contiguous() for name, tensor in tensors.items()}
    safetensors.torch.save_file(whole, folder / "model.safetensors", {"format": "pt"})


def load(folder, **options):
    family = json.loads((Path(folder) / "config.json").read_text()).get("model_type")
    return auto_class(family).from_pretrained(folder, dtype=torch.float32, **options)


@torch.no_grad()
def scored(model, tokens, bos, context, chunks):
    """The log-probabilities and the targets of llama-perplexity's protocol, by chunk."""
    ids = torch.tensor(tokens[: context * chunks]).view(chunks, context)
    if bos is not None:
        ids[:, 0] = bos
    logits = torch.cat([model(row[None]).logits[:, context // 2 : -1] for row in ids])
    return logits.double().log_softmax(-1), ids[:, context // 2 + 1 :]


def perplexities(log_probabilities, targets):
    return (-log_probabilities.gather(2, targets[..., None]).mean((1, 2))).exp().tolist()
