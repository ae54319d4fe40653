"""Generating text."""

import checkpoints
import family_cases
import pytest
import torch
from tools import SIMULATED, SMOLLM, assay, refused, result

PROMPTS = ["The river", "In the morning we went", "A", "Why", "One, two,", "é", "So it", "7 + 5"]


def generated(model, prompts, *flags, **options):
    flagged = [word for prompt in prompts for word in ("-p", prompt)]
    return result("generate", model, *flagged, "--ignore-eos", *flags, **options)["sequences"]


FAMILIES = [case for case in family_cases.FAMILIES if case in family_cases.IN_TRANSFORMERS]


@pytest.mark.parametrize(
    "case", ["llama", "gpt2", "qwen3", "granitemoe", *family_cases.marked(FAMILIES)]
)
def test_greedy_tokens_match_transformers(checkpoint, case, tmp_path):
    folder = checkpoint(case)
    (tmp_path / "prompt").write_text(PROMPTS[1])
    prompt = result("tokenize", folder, "--text", tmp_path / "prompt")["tokens"]
    (found,) = generated(folder, PROMPTS[1:2], "-n", 40, "--kv", "f32", "--ubatch", 3)
    with torch.no_grad():
        logits = checkpoints.load(folder)(torch.tensor([prompt + found["tokens"][:-1]])).logits
    assert found["tokens"] == logits[0, len(prompt) - 1 :].argmax(-1).tolist()


@pytest.mark.parametrize("case", ["llama", "granitemoe", "qwen35"])
def test_bits_do_not_follow_graphs_or_the_batch(converted, case):
    def run(prompts, *flags):
        return generated(converted(case), prompts, "-n", 40, *flags, program=SIMULATED)

    alone = [run([prompt])[0] for prompt in PROMPTS]
    assert len({sequence["logits_checksum"] for sequence in alone}) == len(PROMPTS)
    for count in (2, 4, 8):
        assert run(PROMPTS[:count]) == alone[:count]
    assert run(PROMPTS * 2, "--off", "graphs") == alone * 2


@pytest.mark.parametrize("case", ["phi", "qwen4exp", "glm-dsa"])
def test_a_long_prompt_does_not_change_a_short_one(converted, case):
    """The long one passes LongRoPE's original context, and the keys that an indexer selects."""

    def run(*prompts):
        return generated(converted(case), prompts, "-n", 3, program=SIMULATED)

    short, long = "A", "7 + 5 = 12. " * 40
    (first,), (second,) = run(short), run(long)
    assert second["prompt_tokens"] > 256
    assert run(short, long, long, short) == [first, second, second, first]


def test_sampling_is_seeded(converted):
    texts = [generated(converted("llama"), ["A"], "-n", 30, "--seed", seed) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_a_real_model_makes_sense(real):
    done = assay("generate", real(SMOLLM)[1], "-p", "The capital of France is", "-n", 3)
    assert done.stdout.startswith("The capital of France is Paris")


def test_bad_usage(converted):
    refused("--prompt WORDS", "generate", converted("llama"))
    refused("at most 1024 tokens", "generate", converted("gpt2"), "-p", "A", "-n", 2000)
    refused("not UTF-8", "generate", converted("llama"), "-p", "\udcff")
