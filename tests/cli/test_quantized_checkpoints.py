"""Checkpoints in FP8, INT4, MXFP4 and NVFP4, against the same weights stored as floats."""

import json
import re
import shutil
import subprocess
import sys

import checkpoints
import files
import numpy as np
import pytest
import torch
from oracles import assert_matches_transformers
from tools import ROOT, SAMPLE, assay, edit_json, llama_folder, llama_ppl, refused, result

MATRIX = re.compile(r"(proj\w*|\.w[123])\.weight$")
UP = "model.layers.0.mlp.up_proj.weight"
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def spread(scales, tile, shape):
    wide = scales.float().repeat_interleave(tile[0], 0).repeat_interleave(tile[1], 1)
    return wide[: shape[0], : shape[1]]


def nibbles(codes):
    return (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8).contiguous()


# Each of these makes a random matrix. It returns the stored tensors, by what follows "weight" in
# their names, and the exact weights.


def fp8(down=None, across=None, suffix="_scale", dtype=torch.float32):
    def make(rows, cols):
        tile = (down or rows, across or cols)
        scales = (torch.rand(-(-rows // tile[0]), -(-cols // tile[1])) / 500 + 0.001).to(dtype)
        codes = (torch.randn(rows, cols) * 40).to(torch.float8_e4m3fn)
        stored = {"": codes, suffix: scales if down else scales.reshape(())}
        return stored, codes.float() * spread(scales, tile, codes.shape)

    return make


def int4(group=None, symmetric=True, dtype=torch.bfloat16):
    def make(rows, cols):
        tile, codes = (1, group or cols), torch.randint(16, (rows, cols))
        scales = (torch.rand(rows, cols // tile[1]) / 100 + 0.01).to(dtype)
        zeros = torch.full(scales.shape, 8) if symmetric else torch.randint(6, 11, scales.shape)
        stored = {"_packed": nibbles(codes).view(torch.int32), "_scale": scales}
        stored["_shape"] = torch.tensor([rows, cols])
        if not symmetric:
            padded = torch.nn.functional.pad(zeros.T, (0, -rows % 8))
            stored["_zero_point"] = nibbles(padded).view(torch.int32).T
        return stored, (codes - spread(zeros, tile, codes.shape)) * spread(
            scales, tile, codes.shape
        )

    return make


def mxfp4(rows, cols):
    codes, exponents = torch.randint(16, (rows, cols)), torch.randint(120, 123, (rows, cols // 32))
    stored = {"_packed": nibbles(codes), "_scale": exponents.to(torch.uint8)}
    return stored, E2M1[codes] * spread(2.0 ** (exponents - 127), (1, 32), codes.shape)


def nvfp4(unit=False, inverted=False):
    def make(rows, cols):
        codes = torch.randint(16, (rows, cols))
        gain = torch.tensor(1.0) if unit else torch.rand(()) / 10000 + 0.0001
        scales = ((torch.rand(rows, cols // 16) / 40 + 0.01) / gain).to(torch.float8_e4m3fn)
        stored = {"": nibbles(codes), "_scale": scales, "_scale_2": gain}
        if inverted:  # as compressed-tensors stores it
            stored = {"_packed": stored[""], "_scale": scales, "_global_scale": 1 / gain[None]}
            gain = 1 / stored["_global_scale"]
        return stored, E2M1[codes] * spread(scales, (1, 16), codes.shape) * gain

    return make


def group(form, kind, bits, strategy, **more):
    weights = {"type": kind, "num_bits": bits, "strategy": strategy, **more}
    return {"format": form, "targets": ["Linear"], "weights": weights}


def compressed(*groups, **more):
    form = groups[0]["format"] if len(groups) == 1 else "mixed-precision"
    named = {f"group_{n}": one for n, one in enumerate(groups)}
    return {"quant_method": "compressed-tensors", "format": form, "config_groups": named, **more}


def modelopt(algorithm, **more):
    return {"quant_method": "modelopt", "quant_algo": algorithm, **more}


FP8, INT4 = ("float-quantized", "float", 8), ("pack-quantized", "int", 4)
MXFP4 = group("mxfp4-pack-quantized", "float", 4, "group", group_size=32)
NVFP4 = group("nvfp4-pack-quantized", "float", 4, "tensor_group", group_size=16)
BY_32 = group(*INT4, "group", group_size=32)
# name: the settings, the maker of a matrix, and the type of a matrix in the default conversion
SCHEMES = {
    "fp8": ({"quant_method": "fp8"}, fp8(), "F8_E4M3"),
    "fp8-inv": ({"quant_method": "fp8"}, fp8(suffix="_scale_inv", dtype=torch.bfloat16), "F8_E4M3"),
    "fbgemm": ({"quant_method": "fbgemm_fp8"}, fp8(1), "BF16"),
    "ct-tensor": (compressed(group(*FP8, "tensor")), fp8(), "F8_E4M3"),
    "ct-channel": (compressed(group(*FP8, "channel")), fp8(1, dtype=torch.bfloat16), "BF16"),
    "ct-block": (compressed(group(*FP8, "block", block_structure=[48, 80])), fp8(48, 80), "BF16"),
    "int4": (compressed(BY_32), int4(32), "Q4_0"),
    "int4-128": (compressed(group(*INT4, "group", group_size=128)), int4(128), "Q4_0"),
    "int4-16": (compressed(group(*INT4, "group", group_size=16)), int4(16), "BF16"),
    "int4-channel": (compressed(group(*INT4, "channel")), int4(dtype=torch.float16), "Q4_0"),
    "int4-zeros": (
        compressed(group(*INT4, "group", group_size=32, symmetric=False)),
        int4(32, symmetric=False),
        "BF16",
    ),
    "mxfp4": (compressed(MXFP4), mxfp4, "MXFP4"),
    "modelopt-fp8": (modelopt("FP8"), fp8(), "F8_E4M3"),
    "nvfp4": (modelopt("NVFP4"), nvfp4(), "NVFP4"),
    "ct-nvfp4": (compressed(NVFP4), nvfp4(inverted=True), "NVFP4"),
    "nvfp4-unit": (modelopt("NVFP4"), nvfp4(unit=True), "NVFP4"),
}


def quantize(folder, settings, make, make_attention=None):
    """Gives the checkpoint random quantized matrices, and returns a twin that has them in F32."""
    twin, exact = shutil.copytree(folder, folder.parent / "floats" / folder.name), {}
    torch.manual_seed(1)

    def change(tensors):
        for name in sorted(filter(MATRIX.search, tensors)):
            maker = make_attention if make_attention and "attn" in name else make
            stored, exact[name] = maker(*tensors.pop(name).shape)
            tensors |= {name + suffix: tensor for suffix, tensor in stored.items()}

    checkpoints.resave(folder, change)
    checkpoints.resave(twin, lambda tensors: tensors.update(exact))
    edit_json(folder / "config.json", quantization_config=settings)
    return twin


def convert(folder, *flags):
    assay("convert", folder, *flags, "--force", "-o", folder / "out.gguf")
    return folder / "out.gguf"


def assert_exact(folder, twin):
    """Returns the types of the default conversion."""
    expected = files.decoded(convert(twin, "-t", "F32"))
    np.testing.assert_equal(files.decoded(convert(folder, "-t", "F32")), expected)
    types = {t["name"]: t["type"] for t in result("info", convert(folder))["tensors"]}
    scaled = any(name.endswith(".scale") for name in types)
    found = (files.effective if scaled else files.decoded)(folder / "out.gguf")
    for name, values in expected.items():
        rounded = torch.tensor(values).bfloat16().float().numpy()
        assert np.array_equal(found[name], rounded if types[name] == "BF16" else values), name
    return types


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_is_read_exactly(own_checkpoint, scheme):
    folder, (settings, make, kind) = own_checkpoint("llama"), SCHEMES[scheme]
    types = assert_exact(folder, quantize(folder, settings, make))
    assert types["blk.0.attn_q.weight"] == types["blk.1.ffn_down.weight"] == kind
    assert ("assay.caveats" in result("info", folder / "out.gguf")["metadata"]) == (kind == "BF16")


@pytest.mark.parametrize(
    "case,scheme,expected",
    [
        ("deepseek-v3", "int4", {"ffn_up_exps": "Q4_0", "attn_v_b": "Q4_0", "attn_k_b": "BF16"}),
        ("deepseek-v3", "int4-zeros", {"ffn_up_exps": "BF16"}),
        ("qwen35moe", "mxfp4", {"ffn_down_exps": "MXFP4", "ssm_out": "MXFP4"}),
        ("qwen35", "nvfp4-unit", {"ffn_up": "NVFP4", "ssm_out": "BF16"}),  # heads of 32 move
        ("mixtral", "nvfp4", {"ffn_gate_exps": "NVFP4"}),
        ("deepseek-v3", "nvfp4", {"ffn_down_exps": "NVFP4", "attn_q_b": "BF16"}),  # it has no scale
        ("qwen3next", "fp8", {"ffn_up_exps": "F8_E4M3", "attn_gate": "F8_E4M3", "ssm_ba": "BF16"}),
        ("qwen35", "fp8", {"ssm_out": "F8_E4M3", "attn_qkv": "F8_E4M3"}),
    ],
)
def test_stacked_and_rearranged_matrices(own_checkpoint, case, scheme, expected):
    folder = own_checkpoint(case)
    types = assert_exact(folder, quantize(folder, *SCHEMES[scheme][:2]))
    by_role = {name.split(".")[-2]: kind for name, kind in types.items() if "weight" in name}
    assert {role: by_role[role] for role in expected} == expected


def test_schemes_are_mixed_and_the_result_runs(own_checkpoint):
    folder = own_checkpoint("qwen2")
    twin = quantize(folder, compressed(BY_32, group(*FP8, "channel")), int4(32), fp8(1))
    types = assert_exact(folder, twin)
    assert (types["blk.0.ffn_up.weight"], types["blk.0.attn_q.weight"]) == ("Q4_0", "BF16")
    assert_matches_transformers(folder, checkpoints.load(twin))
    refused("--allow-requantize", "quantize", folder, "-t", "Q8_0", "-o", folder / "q8.gguf")
    ours = result("ppl", folder / "out.gguf", "--text", SAMPLE, "-c", 100, "--chunks", 2)
    # llama.cpp rounds the activations of Q4_0 to 8 bits.
    assert llama_ppl(folder / "out.gguf", SAMPLE, 100, 2) == pytest.approx(ours["ppl"], rel=0.02)


def test_a_scale_beyond_f16_keeps_a_stack_from_being_repacked(own_checkpoint):
    folder, name = own_checkpoint("qwen3moe"), "model.layers.1.mlp.experts.7.up_proj.weight"
    twin = quantize(folder, *SCHEMES["int4"][:2])
    checkpoints.resave(folder, lambda tensors: tensors[f"{name}_scale"][-1, -1].mul_(2**-20))
    checkpoints.resave(twin, lambda tensors: tensors[name][-1, -32:].mul_(2**-20))
    types = assert_exact(folder, twin)
    assert [types[f"blk.{n}.ffn_up_exps.weight"] for n in (0, 1)] == ["Q4_0", "BF16"]


def test_modelopts_own_file_and_scales_for_activations(own_checkpoint):
    folder = own_checkpoint("qwen2")
    twin = quantize(folder, None, nvfp4(), fp8())
    layers = {"a": {"quant_algo": "FP8"}, "b": {"quant_algo": "NVFP4", "group_size": 16}}
    settings = {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": settings}))
    extra = ("mlp.up_proj.input_scale", "self_attn.k_proj.k_scale")
    checkpoints.resave(
        folder,
        lambda tensors: tensors.update({f"model.layers.0.{n}": torch.ones(()) for n in extra}),
    )
    assert_exact(folder, twin)
    assert "2 scales for quantizing activations" in assay("info", folder).stderr


def test_llama_cpps_converter_reads_the_same_weights(checkpoint, tmp_path):
    source = llama_folder().parent / "source"
    if not source.exists():
        pytest.skip(f"llama.cpp's source is not in {source}")
    schemes = ("fp8-inv", "ct-channel", "ct-block", "int4", "int4-zeros", "nvfp4", "ct-nvfp4")
    schemes += ("nvfp4-unit",)
    folders = [shutil.copytree(checkpoint("qwen2"), tmp_path / name / "Tiny") for name in schemes]
    for name, folder in zip(schemes, folders, strict=True):
        quantize(folder, *SCHEMES[name][:2])
    script = ROOT / "tests/cli/their_converter.py"
    subprocess.run([sys.executable, script, source, "--exact", *folders], check=True)
    for folder in folders:
        ours = files.decoded(convert(folder, "-t", "F32"))
        theirs = files.decoded(folder / "theirs.gguf")
        for name, values in ours.items():
            gain = theirs.get(name.removesuffix("weight") + "scale", 1)
            assert np.array_equal(values, theirs[name] * gain), (folder, name)
    ours, theirs = files.stored(convert(folder)), files.stored(folder / "theirs.gguf")
    assert ours["blk.0.ffn_up.weight"] == theirs["blk.0.ffn_up.weight"]


@pytest.mark.parametrize(
    "settings,words",
    [
        (compressed(group("int-quantized", "int", 8, "channel")), "int8 in the format int-quant"),
        (compressed(group("pack-quantized", "int", 8, "channel")), "int8 in the format pack-"),
        (compressed(group("nvfp4-pack-quantized", "float", 4, "tensor_group")), "group_size"),
        (compressed(group(*INT4, "tensor_group", group_size=16)), "tensor_group"),
        (compressed(group("mxfp8-quantized", "float", 8, "group")), "mxfp8-quantized"),
        (compressed(group(*INT4, "group", group_size=32, actorder="group")), 'actorder = "group"'),
        (compressed(group(*INT4, "group")), "group_size = null"),
        (compressed(group(*FP8, "attn_head")), 'strategy = "attn_head"'),
        (compressed(group(*FP8, "channel", symmetric=False)), "symmetric = false"),
        (compressed(BY_32, sparsity_config={"format": "sparse-24-bitmask"}), "sparse-24-bitmask"),
        (compressed(BY_32, transform_config={"config_groups": {"u": {}}}), "transform_config"),
        (modelopt("NVFP4_AWQ"), 'quant_algo = "NVFP4_AWQ"'),
        (modelopt("NVFP4", group_size=32), "group_size = 32"),
        ({"quant_method": "fp8", "weight_block_size": [0, 8]}, "weight_block_size = [0,8]"),
        ({"quant_method": "gptq"}, "gptq"),
    ],
)
def test_other_schemes_are_refused_by_name(checkpoint, tmp_path, settings, words):
    shutil.copy(checkpoint("llama") / "config.json", tmp_path)
    edit_json(tmp_path / "config.json", quantization_config=settings)
    refused(words, "info", tmp_path)


@pytest.mark.parametrize(
    "scheme,suffix,tensor,words",
    [
        ("int4", "_scale", None, "weight_scale_inv is missing"),
        ("int4", "_scale", torch.ones(512, 4), "does not fit"),
        ("int4", "_zero_point", torch.zeros(64, 8, dtype=torch.int32), "zero points"),
        ("int4", "_g_idx", torch.zeros(256, dtype=torch.int32), "weight_g_idx"),
        ("int4-zeros", "_zero_point", None, "zero points"),
        ("ct-channel", "_scale", torch.ones(1, 512), "does not fit"),
        ("fp8", "_scale_inv", torch.ones(()), "has scales in both"),
        ("fp8", "", torch.ones(512, 256).to(torch.float8_e5m2), "holds F8_E5M2"),
        ("ct-nvfp4", "_global_scale", None, "weight_global_scale is missing"),
        ("ct-nvfp4", "_global_scale", torch.zeros(1), "is too small"),
        ("ct-nvfp4", "_scale_2", torch.ones(1), "is not a scale of the format"),
        ("nvfp4", "_scale_2", None, "weight_scale_2 is missing"),
        ("nvfp4", "_scale_2", torch.tensor(float("nan")), "not finite"),
    ],
)
def test_tensors_that_contradict_the_config(own_checkpoint, scheme, suffix, tensor, words):
    folder, name = own_checkpoint("llama"), UP + suffix
    quantize(folder, *SCHEMES[scheme][:2])
    checkpoints.resave(
        folder, lambda t: t.pop(name) if tensor is None else t.update({name: tensor})
    )
    refused(words, "info", folder)
