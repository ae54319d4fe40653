"""A key that may change the model is implemented, or else the model is not run."""

import re

import files
import pytest
from oracles import ours
from tools import SAMPLE, SHORT, assay, llama_folder, llama_ppl, refused

CHANGING = [
    ("llama", "llama.attention.causal=false"),
    ("llama", "llama.pooling_type=3"),
    ("llama", "llama.attention.sliding_window=16"),
    ("llama", "llama.attention.scale=0.5"),
    ("llama", "llama.attention.rope_pattern=[true,false]"),
    ("llama", "llama.attention.recurrent_layers=[true,false]"),
    ("llama", "llama.final_logit_softcapping=30.0"),
    ("llama", "llama.rope.scaling.attn_factor=1.5"),
    ("llama", "llama.of.tomorrow=0"),
    ("llama", "prism.hadamard.version=1"),
    ("llama", "adapter.type=lora"),
    ("llama", "llama.rope.scaling.factor=string:4"),
    ("llama", "llama.rope.scale_linear=[2,2]"),
    ("gemma3", "gemma3.attention.sliding_window=i32:-1"),
    ("granitemoe", "granitemoe.rope.scaling.finetuned=false"),
    ("smollm3", "smollm3.attention.rope_pattern=[true,true,true,true,true]"),
    ("qwen3moe", "qwen3moe.expert_group_count=3"),
    ("qwen3moe", "qwen3moe.expert_gating_func=2"),
    ("gpt-oss", "gpt-oss.rope.freq_base_swa=100.0"),
    ("deepseek-v2", "deepseek2.attention.temperature_scale=0.1"),
    ("gemma4", "gemma4.attention.value_length_swa=32"),
    ("qwen35", "qwen35.rope.dimension_sections=[6,1,1,0]"),
    ("qwen35", "qwen35.ssm.inner_size=96"),
    ("qwen35", "qwen35.attention.recurrent_layers=[true,true,false]"),
]
HARMLESS = {
    "llama": [
        *["llama.attention.causal=true", "llama.pooling_type=0", "llama.attention.scale=0.125"],
        *["llama.attention.rope_pattern=[true,true]", "llama.rope.scaling.finetuned=false"],
        *["llama.tensor_data_layout=reference", "llama.rope.scaling.yarn_beta_fast=1.0"],
        *["llama2.pooling_type=3", "assay.note=1", "quantize.note=1", "my.note=1"],
        *["llama.use_parallel_residual=true", "llama.vision.block_count=2", "llama.mm.tokens=4"],
    ],
    "smollm3": ["smollm3.attention.rope_pattern=[true,true,true,false,true]"],
    "qwen35": [
        *[
            "qwen35.attention.recurrent_layers=[true,false,true]",
            "qwen35.full_attention_interval=4",
        ],
        *["qwen35.decision.temperature.choice=0.5", "qwen35.rope.section_order=zyxt"],
    ],
}


def edited(source, path, *changes):
    assay("edit", source, *(word for c in changes for word in ("--set", c)), "-o", path, "--force")
    return path


@pytest.mark.parametrize(("case", "change"), CHANGING)
def test_a_key_that_changes_the_model_is_refused_by_name(converted, tmp_path, case, change):
    refused(change.split("=")[0], "ppl", edited(converted(case), tmp_path / "m", change), *SHORT)


@pytest.mark.parametrize("case", HARMLESS)
def test_keys_that_ask_for_what_is_done_anyway(converted, tmp_path, case):
    path = edited(converted(case), tmp_path / "m", *HARMLESS[case])
    found = ours(path, SAMPLE, 128, 1)
    assert found["chunks"] == ours(converted(case), SAMPLE, 128, 1)["chunks"]
    assert found["ppl"] == pytest.approx(llama_ppl(path, SAMPLE, 128, 1), rel=1e-3)


def test_a_period_of_zero_makes_every_layer_slide(converted, tmp_path):
    path = edited(converted("gemma3"), tmp_path / "m", "gemma3.attention.sliding_window_pattern=0")
    found = ours(path, SAMPLE, 128, 1)["ppl"]
    assert found == pytest.approx(llama_ppl(path, SAMPLE, 128, 1), rel=1e-3)


def test_only_the_commands_that_run_the_model_refuse(small, tmp_path):
    key, out = "prism.hadamard.version", ("-o", tmp_path / "out.gguf")
    path = edited(small(), tmp_path / "m.gguf", f"{key}=1")
    for job in (
        ("kld", path, small(), *SHORT),
        ("kld", small(), path, *SHORT),
        ("check", path, *SHORT),
        ("generate", path, "--prompt", "The"),
        ("imatrix", path, *SHORT, *out),
        ("quantize", path, "-t", "Q4_0", "--calib", "sample", *out),
        ("quantize", path, "--bpw", 5, "--calib", "self", *out),
        ("run", path, "-t", "Q8_0", *SHORT, "-o", tmp_path / "run"),
    ):
        refused(key, *job)
    assert key in assay("info", path).stdout
    assay("split", path, "--split-max-size", "100K", "-o", tmp_path / "part.gguf")
    assay("quantize", path, "-t", "Q4_0", *out)
    assert key in files.keys(out[1])


def test_no_key_that_llama_cpp_reads_in_every_family_is_ignored(small, tmp_path):
    """Each, with a value that the file does not have, is refused or gives another perplexity."""
    source = llama_folder().parent / "source" / "src"
    names = dict(re.findall(r'(LLM_KV_\w+), +"%s\.(.+?)"', (source / "llama-arch.cpp").read_text()))
    body = re.search(r"::load_hparams\(.*?\n}", (source / "llama-model.cpp").read_text(), re.S)[0]
    read = {names[key] for key in re.findall(r"LLM_KV_\w+", body) if key in names}
    idle = {"context_length", "expert_used_count", "classifier_free_guidance", "decision.labels"}
    idle |= {"rope.scaling.original_context_length", "rope.scaling.finetuned", "rope.section_order"}
    idle |= {f"{name}_swa" for name in ("attention.key_length", "attention.value_length")}
    idle |= {"rope.dimension_count_swa"}
    expected = ours(small(), SAMPLE, 32, 1)["ppl"]
    assert len(read - idle) > 25
    for name in sorted(read - idle):
        path = edited(small(), tmp_path / "m", f"llama.{name}=6")
        if name in (
            "rope.dimension_count",
            "rope.freq_base",
            "rope.scale_linear",
            "rope.scaling.factor",
        ):
            assert ours(path, SAMPLE, 32, 1)["ppl"] != expected, name
        else:
            assay("ppl", path, *SHORT, status=2)
