"""Tiny random checkpoints saved by Transformers, and Transformers' own results on a checkpoint."""

import json

import sentencepiece
import tokenizers
import torch
import transformers
from tokenizers import pre_tokenizers as split
from tools import SAMPLE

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

GRANITE = {
    "intermediate_size": 256,
    "num_local_experts": 6,
    "num_experts_per_tok": 3,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.07,
    "logits_scaling": 1.5,
    "tie_word_embeddings": True,
}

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


def save_byte_level(folder, scheme):
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(ignore_merges=scheme in ("llama-bpe", "tekken"))
    )
    steps = [split.ByteLevel(add_prefix_space=False, use_regex=scheme not in PATTERNS)]
    if scheme in PATTERNS:
        steps.insert(0, split.Split(tokenizers.Regex(PATTERNS[scheme]), "isolated"))
    if scheme == "smollm":
        steps.insert(0, split.Digits(individual_digits=True))
    tokenizer.pre_tokenizer = split.Sequence(steps)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=800, initial_alphabet=split.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train([str(SAMPLE)], trainer)
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>", "<|endoftext|>"])
    tokenizer.add_tokens(["<think>", "<think>>"])
    if scheme == "llama-bpe":
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single="<|im_start|> $A", special_tokens=[("<|im_start|>", 800)]
        )
    tokenizer.save(str(folder / "tokenizer.json"))
    return {"bos_token": "<|im_start|>", "eos_token": {"content": "<|im_end|>"}}


def save_sentencepiece(folder):
    with open(folder / "tokenizer.model", "wb") as out:
        sentencepiece.SentencePieceTrainer.train(
            input=str(SAMPLE),
            model_writer=out,
            model_type="bpe",
            vocab_size=800,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            minloglevel=2,
        )
    return {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}


def save(folder, case):
    family, scheme, precision, settings = CASES[case]
    torch.manual_seed(len(case))
    config = transformers.AutoConfig.for_model(
        family, vocab_size=VOCABULARY, bos_token_id=1, eos_token_id=2, **settings
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            gain = weight.dim() == 1 and name.endswith("weight")
            weight.normal_(1 if gain else 0, 0.3 if weight.dim() == 1 else 0.08)
    model.to(getattr(torch, precision)).save_pretrained(folder, max_shard_size="1MB")
    special = save_sentencepiece(folder) if scheme == "spm" else save_byte_level(folder, scheme)
    (folder / "tokenizer_config.json").write_text(json.dumps(special | {"chat_template": TEMPLATE}))


def load(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options)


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
