"""LoRA adapters: merged while reading, and converted to GGUF adapters."""

import json
import math
import re
import shutil
import subprocess
import sys

import checkpoints
import files
import numpy as np
import pytest
import safetensors.torch
import torch
from mock_hub import hub, no_sleep  # noqa: F401
from oracles import assert_matches_transformers, ours
from test_quantized_checkpoints import SCHEMES, quantize
from tools import SAMPLE, assay, edit_json, llama_folder, llama_ppl, long, refused, result

PREFIX, SETTINGS = "base_model.model.", "adapter_config.json"
LINEAR = r"proj\w*|\.w[123]|c_attn|c_fc"
UP = "model.layers.0.mlp.up_proj"


def stored(folder):
    paths = folder.glob("model*.safetensors")
    return {k: v for path in paths for k, v in safetensors.torch.load_file(path).items()}


def adapt(base, folder, targets=LINEAR, whole=None, **changes):
    """Saves a random adapter as PEFT does. Returns the base's tensors with it merged, in F32."""
    settings = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 6}
    settings |= {"base_model_name_or_path": str(base), "use_dora": False, "loftq_config": {}}
    settings |= changes
    merged, saved = {name: value.float() for name, value in sorted(stored(base).items())}, {}
    torch.manual_seed(2)

    def setting(module, name, patterns):
        found = (v for k, v in settings.get(patterns, {}).items() if re.search(rf"\.{k}$", module))
        return next(found, settings[name])

    for name, weight in merged.items():
        if whole and re.search(whole, name):
            merged[name] = saved[PREFIX + name] = weight + torch.randn(weight.shape) / 20
        elif weight.dim() == 2 and re.search(rf"({targets})\.weight$", name):
            module, embedding = name.removesuffix(".weight"), "embed_tokens" in name
            rank = setting(module, "r", "rank_pattern")
            scale = setting(module, "lora_alpha", "alpha_pattern")
            scale /= math.sqrt(rank) if settings.get("use_rslora") else rank
            flipped = embedding or ".h." in name  # stored [in, out]
            rows, cols = weight.T.shape if flipped else weight.shape
            a, b = torch.randn(rank, cols) / 10, torch.randn(rows, rank) / 10
            form = "lora_embedding_{}" if embedding else "lora_{}.weight"
            saved[f"{PREFIX}{module}.{form.format('A')}"] = a
            saved[f"{PREFIX}{module}.{form.format('B')}"] = b
            merged[name] = weight + scale * ((b @ a).T if flipped else b @ a)
    folder.mkdir()
    safetensors.torch.save_file(saved, folder / "adapter_model.safetensors")
    (folder / SETTINGS).write_text(json.dumps(settings))
    return merged


def twin_of(base, folder, tensors):
    shutil.copytree(base, folder)
    checkpoints.resave(folder, lambda found: found.update(tensors))
    return folder


def convert(folder, *flags):
    assay("convert", folder, *flags, "--force", "-o", folder / "out.gguf")
    return folder / "out.gguf"


def assert_same_weights(adapter, twin):
    found, expected = (files.decoded(convert(folder, "-t", "F32")) for folder in (adapter, twin))
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-6, atol=1e-7, err_msg=name)


@pytest.mark.parametrize("case", ["llama3", "gpt2", "mixtral", "deepseek-v3", "qwen35", "qwen3vl"])
def test_an_adapter_is_merged(checkpoint, tmp_path, case):
    merged = adapt(checkpoint(case), tmp_path / "tuned")
    assert_same_weights(tmp_path / "tuned", twin_of(checkpoint(case), tmp_path / "twin", merged))


PATTERNS = {"rank_pattern": {"q_proj": 8}, "alpha_pattern": {r"layers\.1\.mlp\..*": 20}}


def test_scales_embeddings_and_whole_tensors(checkpoint, tmp_path):
    base, adapter = checkpoint("qwen2"), tmp_path / "Heron-1B-Tuned"
    targets, whole = f"{LINEAR}|embed_tokens", "lm_head|input_layernorm|bias"
    merged = adapt(base, adapter, targets, whole, use_rslora=True, **PATTERNS)
    twin = twin_of(base, tmp_path / "twin", merged)
    assert_same_weights(adapter, twin)
    expected = checkpoints.load(twin)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(base / name, adapter)
    edit_json(adapter / "tokenizer_config.json", chat_template="tuned")
    assert_matches_transformers(twin, expected)
    assert ours(adapter, SAMPLE, 100, 2)["ppl"] == pytest.approx(
        ours(twin, SAMPLE, 100, 2)["ppl"], rel=1e-5
    )
    path = convert(adapter)
    keys, own = files.keys(path), files.keys(convert(twin))
    assert files.types(path)["blk.0.ffn_up.weight"] == "BF16"
    assert keys["assay.caveats"][1] == ["The checkpoint's merged matrices were rounded to BF16."]
    assert keys["tokenizer.chat_template"][1] == "tuned" and "Tuned" in keys["general.name"][1]
    assert keys["tokenizer.ggml.eos_token_id"] == own["tokenizer.ggml.eos_token_id"]
    assert str(base.parent).encode() not in path.read_bytes()


def test_a_tied_head_does_not_follow_the_embedding(checkpoint, tmp_path):
    base, adapter = checkpoint("llama"), tmp_path / "tuned"
    merged = adapt(base, adapter, "embed_tokens")
    merged["lm_head.weight"] = stored(base)["model.embed_tokens.weight"]
    assert_same_weights(adapter, twin_of(base, tmp_path / "twin", merged))
    refused("are one tensor", "convert", adapter, "--adapter", "-o", tmp_path / "lora.gguf")


def test_a_quantized_base(own_checkpoint, tmp_path):
    base, adapter = own_checkpoint("llama"), tmp_path / "tuned"
    floats = quantize(base, *SCHEMES["int4"][:2])
    merged = adapt(floats, adapter, "q_proj", base_model_name_or_path=f"../{base.name}")
    assert_same_weights(adapter, twin_of(floats, tmp_path / "twin", merged))
    types = files.types(convert(adapter))
    assert (types["blk.0.attn_q.weight"], types["blk.0.attn_k.weight"]) == ("BF16", "Q4_0")


@pytest.mark.parametrize(
    "case,targets,changes",
    [
        ("llama3", f"{LINEAR}|embed_tokens|lm_head", {}),
        ("qwen2", LINEAR, {"use_rslora": True, **PATTERNS}),
        ("gpt2", LINEAR, {}),
        ("mixtral", f"{LINEAR}|gate", {}),
        ("qwen35", LINEAR, {}),
        ("qwen3next", LINEAR, {}),
        ("phi", LINEAR, {}),
    ],
)
def test_llama_cpp_runs_the_adapter_as_merged(
    checkpoint, converted, tmp_path, case, targets, changes
):
    adapter = tmp_path / "tuned"
    adapt(checkpoint(case), adapter, targets, **changes)
    merged = ours(adapter, SAMPLE, 100, 2)["ppl"]
    found = llama_ppl(converted(case), SAMPLE, 100, 2, "--lora", convert(adapter, "--adapter"))
    assert found == pytest.approx(merged, rel=1e-3)
    assert merged != pytest.approx(ours(converted(case), SAMPLE, 100, 2)["ppl"], rel=5e-3)


@pytest.mark.parametrize(
    "case,kind", [("llama3", "f32"), pytest.param("mixtral", "f16", marks=long)]
)
def test_the_adapter_equals_the_converters(checkpoint, tmp_path, case, kind):
    script, adapter = llama_folder().parent / "source/convert_lora_to_gguf.py", tmp_path / "tuned"
    if not script.exists():
        pytest.skip(f"llama.cpp's source is not in {script.parent}")
    adapt(checkpoint(case), adapter, f"{LINEAR}|embed_tokens|lm_head")
    theirs, flags = tmp_path / "theirs.gguf", ("--base", checkpoint(case), "--outtype", kind)
    subprocess.run([sys.executable, script, adapter, *flags, "--outfile", theirs], check=True)
    path = convert(adapter, "--adapter", "-t", kind)
    assert files.stored(path) == files.stored(theirs)
    np.testing.assert_equal(files.decoded(path), files.decoded(theirs))
    found, expected = files.keys(path), files.keys(theirs)
    for key in ("general.architecture", "general.type", "adapter.type", "adapter.lora.alpha"):
        assert found[key] == expected[key]
    assert all(key.startswith("general.") for key in found.keys() ^ expected.keys())


@pytest.mark.parametrize(
    "changes,words",
    [
        ({"use_dora": True}, "use_dora = true is not supported"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"task_type": "SEQ_CLS"}, "SEQ_CLS"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
        ({"target_parameters": ["experts.down_proj"]}, "target_parameters"),
        ({"of_tomorrow": 1}, "of_tomorrow"),
        ({"lora_alpha": 0}, "lora_alpha"),
        ({"r": 8}, "has rank 4, but adapter_config.json says 8"),
        ({"alpha_pattern": {"(": 1}}, "cannot be matched"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "/no/such/model"}, "neither a folder nor OWNER/NAME"),
        ({"base_model_name_or_path": "."}, "is an adapter too"),
    ],
)
def test_settings_are_refused_by_name(checkpoint, tmp_path, changes, words):
    adapter = tmp_path / "tuned"
    adapt(checkpoint("qwen2"), adapter, "up_proj")
    edit_json(adapter / SETTINGS, **changes)
    refused(words, "info", adapter, cwd=adapter)
    refused(words, "convert", adapter, "--adapter", "-o", tmp_path / "out.gguf", cwd=adapter)


@pytest.mark.parametrize(
    "name,tensor,words",
    [
        (f"{UP}.lora_B.weight", None, "lora_B.weight is missing"),
        (f"{UP}.lora_B.weight", torch.ones(500, 4), "does not fit"),
        (f"{UP}.lora_B.weight", torch.ones(512, 5), "not the factors of a matrix"),
        (f"{UP}.lora_B.weight", torch.full((512, 4), math.nan), "not finite"),
        (f"{UP}.lora_magnitude_vector", torch.ones(512), "lora_magnitude_vector has no place"),
        ("lm_head.weight", torch.ones(9, 256), "lm_head.weight"),
    ],
)
def test_tensors_are_refused_by_name(checkpoint, tmp_path, name, tensor, words):
    adapter, path = tmp_path / "tuned", tmp_path / "tuned/adapter_model.safetensors"
    adapt(checkpoint("qwen2"), adapter, "up_proj")
    tensors = safetensors.torch.load(path.read_bytes()) | {PREFIX + name: tensor}
    safetensors.torch.save_file({k: v for k, v in tensors.items() if v is not None}, path)
    refused(words, "info", adapter)
    refused(words, "convert", adapter, "--adapter", "-o", tmp_path / "out.gguf")


@pytest.mark.parametrize(
    "case,targets,words",
    [("deepseek-v3", "q_a_proj", "applies none"), ("mixtral", r"experts\.3\.w1", "every expert")],
)
def test_what_only_merging_can_do(checkpoint, tmp_path, case, targets, words):
    adapt(checkpoint(case), tmp_path / "tuned", targets)
    refused(words, "convert", tmp_path / "tuned", "--adapter", "-o", tmp_path / "out.gguf")
    refused("not a LoRA adapter", "convert", checkpoint(case), "--adapter", "-o", tmp_path / "o")
    assay("info", tmp_path / "tuned")


def test_a_base_on_the_hub(hub, checkpoint, tmp_path):  # noqa: F811
    adapter = tmp_path / "tuned"
    adapt(checkpoint("qwen2"), adapter)
    expected = files.stored(convert(adapter))
    edit_json(adapter / SETTINGS, base_model_name_or_path="birds/heron", revision="v2")
    convert(adapter, "--adapter")
    assert not hub.fetches() and all("/birds/heron/resolve/" in r[2] for r in hub.requests)
    assert "/v2/" in hub.requests[0][2]
    assert files.stored(convert(adapter)) == expected
    assert files.keys(adapter / "out.gguf")["general.base_model.0.repo_url"][1].endswith("/heron")
    assay("convert", adapter, "--adapter", "-o", tmp_path / "again.gguf")
    assay("info", adapter, env={"HF_HUB_OFFLINE": "1"})


def test_an_adapter_on_the_hub(hub, checkpoint, tmp_path):  # noqa: F811
    adapter = tmp_path / "tuned"
    adapt(checkpoint("qwen2"), adapter)
    own = {path.name: path.read_bytes() for path in adapter.iterdir()}
    hub.others["birds/tuned"] = own
    refused("is not OWNER/NAME on the hub", "info", "hf:birds/tuned")

    edit_json(adapter / SETTINGS, base_model_name_or_path="birds/heron")
    own[SETTINGS], hub.commit = (adapter / SETTINGS).read_bytes(), "d" * 40
    for flags in ((), ("--adapter",)):
        assay("convert", "hf:birds/tuned", *flags, "--force", "-o", tmp_path / "hub.gguf")
        assert files.stored(tmp_path / "hub.gguf") == files.stored(convert(adapter, *flags))
    assay("info", "hf:birds/tuned", env={"HF_HUB_OFFLINE": "1"})


def test_run_makes_its_files_again_when_the_adapter_changes(checkpoint, tmp_path):
    adapter, out = tmp_path / "tuned", tmp_path / "run"
    adapt(checkpoint("llama"), adapter)
    job = (adapter, "-t", "Q8_0", "--text", SAMPLE, "-c", 64, "--chunks", 1, "-o", out)
    result("run", *job)
    (path,) = out.glob("*.gguf")
    first = path.read_bytes()
    assert str(checkpoint("llama")) not in (out / "README.md").read_text()
    edit_json(adapter / SETTINGS, lora_alpha=12)
    result("run", *job, "--force")
    assert path.read_bytes() != first
