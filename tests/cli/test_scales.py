"""Files with .scale tensors, in F8_E4M3 and NVFP4; and the encoding of NVFP4 and Q2_0."""

import json
import shutil

import checkpoints
import family_cases
import files
import numpy as np
import pytest
import their_weights
from oracles import assert_matches_transformers, ours
from test_quantized_checkpoints import SCHEMES, convert, quantize
from tools import SAMPLE, SHORT, SIMULATED, assay, llama_folder, llama_ppl, long, refused, result

CALIBRATION = ("--calib", "sample", "-c", 64, "--calib-chunks", 4)
QUICK_CASES = ("qwen2", "gpt-oss", "deepseek-v3")  # biases, experts, and matrices without scales


def types(path):
    return {tensor["name"]: tensor["type"] for tensor in result("info", path)["tensors"]}


def with_scales(model, path, **more):
    """The same model, with a scale wherever the mix NVFP4 has one."""
    planned = result("quantize", model, "-t", "NVFP4", "--effort", "fast", "--dry-run")["tensors"]
    draw = np.random.default_rng(1)

    def change(_, tensors):
        names = [tensor["name"] for tensor in planned if tensor["name"] not in tensors]
        assert len(names) >= 8
        for name in names:
            matrix = name.removesuffix("scale") + "weight"
            scale = draw.uniform(0.1, 0.5, tensors[matrix].shape[:-2])
            tensors |= {matrix: tensors[matrix] / scale[..., None, None], name: scale.reshape(-1)}
        tensors |= {name: np.array(values) for name, values in more.items()}

    return files.rewrite(model, path, change)


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[long] * (c not in QUICK_CASES)) for c in family_cases.CASES]
)
def test_scales_are_applied_here_and_by_llama_cpp(converted, tmp_path, case):
    model = with_scales(converted(case), tmp_path / "scaled")
    expected = ours(converted(case), SAMPLE, 128, 1)["ppl"]
    assert ours(model, SAMPLE, 128, 1)["ppl"] == pytest.approx(expected, rel=1e-4)
    theirs = llama_ppl(converted(case), SAMPLE, 128, 1)
    assert llama_ppl(model, SAMPLE, 128, 1) == pytest.approx(theirs, rel=1e-3)


@pytest.mark.parametrize("case", ["qwen2", "gpt-oss"])
def test_check_decoding_and_a_saved_run(converted, tmp_path, case):
    model = with_scales(converted(case), tmp_path / "scaled")
    for schedule in ((), ("--ubatch", 1)):
        flags = ("--text", "sample", "-c", 32, "--chunks", 1, *schedule)
        found = result("check", model, *flags, program=SIMULATED)
        assert found["verdict"] == "pass" and 0 < found["worst_excess"] < 1


def test_the_heads_scale_is_in_a_saved_run(converted, tmp_path):
    def change(_, tensors):
        tensors |= {"output.weight": tensors["output.weight"] * 8, "output.scale": np.ones(1) / 8}

    model = files.rewrite(converted("qwen2"), tmp_path / "scaled", change)
    assay("ppl", model, *SHORT, "--save", tmp_path / "run")
    assert result("kld", tmp_path / "run", converted("qwen2"))["candidates"][0]["kld_mean"] < 1e-6


def test_scales_that_llama_cpp_does_not_use_change_nothing(converted, tmp_path):
    unused = ("ffn_up.input_scale", "attn_k.k_scale", "attn_v.v_scale")
    plain = with_scales(converted("qwen2"), tmp_path / "plain")
    model = with_scales(converted("qwen2"), tmp_path / "m", **{f"blk.0.{n}": [3] for n in unused})
    assert ours(model, SAMPLE, 64, 1)["ppl"] == ours(plain, SAMPLE, 64, 1)["ppl"]
    assert llama_ppl(model, SAMPLE, 64, 1) == llama_ppl(plain, SAMPLE, 64, 1)


@pytest.mark.parametrize(
    "case,name,values,words",
    [
        ("qwen2", "blk.0.ffn_up.scale", [1, 2], "ffn_up.scale is not supported"),
        ("qwen2", "blk.0.ffn_up.scale", [0], "ffn_up.scale is 0"),
        ("qwen2", "blk.0.ffn_up.scale", [np.nan], "ffn_up.scale is nan"),
        ("qwen2", "token_embd.scale", [2], "token_embd.scale is not supported"),
        ("deepseek-v3", "output.scale", [2], "output.scale is not supported"),
    ],
)
def test_other_scales_are_refused(converted, tmp_path, case, name, values, words):
    path = files.rewrite(converted(case), tmp_path / "m", lambda _, t: t.update({name: values}))
    refused(words, "ppl", path, *SHORT)


@long
def test_what_llama_cpps_converter_repacks_is_ours_and_runs(checkpoint, converted, tmp_path):
    pairs = [(case, name) for case in ("qwen2", "qwen3moe") for name in ("modelopt-fp8", "nvfp4")]
    jobs, twins = [], []
    for case, scheme in [*pairs, ("qwen2", "ct-nvfp4")]:
        folder = shutil.copytree(checkpoint(case), tmp_path / f"{case}-{scheme}" / "Tiny")
        twins.append(quantize(folder, *SCHEMES[scheme][:2]))
        jobs.append((folder, converted(case), folder / "theirs.gguf", "--outtype", "auto"))
    their_weights.convert(llama_folder().parent / "source", jobs)
    for (folder, _, theirs, *_), twin in zip(jobs, twins, strict=True):
        found, expected = (
            {t.name: (t.tensor_type, t.data.tobytes()) for t in reader.tensors}
            for reader in map(files.newer_gguf().GGUFReader, (convert(folder), theirs))
        )
        assert found == expected and "blk.0.attn_q.scale" in found, folder
        assert_matches_transformers(folder, checkpoints.load(twin))
        exact = ours(twin, SAMPLE, 128, 1)["ppl"]
        assert ours(theirs, SAMPLE, 128, 1)["ppl"] == pytest.approx(exact, rel=1e-4)
        # llama.cpp rounds the activations of NVFP4 to 8 bits.
        bound = 1e-3 if "fp8" in folder.parent.name else 0.03
        assert llama_ppl(folder / "out.gguf", SAMPLE, 128, 1) == pytest.approx(exact, rel=bound)


@pytest.mark.parametrize("scheme", ["fp8", "nvfp4"])
def test_a_matrix_that_changes_type_takes_its_scale_in(own_checkpoint, tmp_path, scheme):
    folder = own_checkpoint("qwen2")
    twin = quantize(folder, *SCHEMES[scheme][:2])
    model, paths = convert(folder), (tmp_path / "a", tmp_path / "b")
    label = result("info", model)["metadata"]["general.file_type"]
    assert label == {"fp8": 42, "nvfp4": 39}[scheme]
    job = ("-t", "Q4_0", "--effort", "best", *CALIBRATION)
    if scheme == "nvfp4":
        refused("--allow-requantize", "quantize", model, *job, "-o", paths[0])
    for source, path in zip((model, twin), paths, strict=True):
        assay("quantize", source, *job, "--allow-requantize", "-o", path)
    assert types(paths[0]) == types(paths[1])
    found = result("kld", twin, *paths, *SHORT)["candidates"]
    assert found[0]["kld_mean"] == pytest.approx(found[1]["kld_mean"], rel=0.2)
    assay("quantize", model, "-t", "F32", "--tensor-type", "ffn_up=COPY", "-o", tmp_path / "c")
    assert [n for n in types(tmp_path / "c") if "scale" in n] == [
        f"blk.{layer}.ffn_up.scale" for layer in (0, 1)
    ]
    np.testing.assert_equal(files.effective(tmp_path / "c"), files.effective(model))


def relative_error(found, expected):
    return ((found - expected) ** 2).sum() / (expected**2).sum()


@pytest.mark.parametrize("kind", ["NVFP4", "Q2_0"])
def test_the_encoder_beats_ggmls_and_llama_cpp_runs_the_file(converted, tmp_path, kind):
    model, path = converted("qwen3moe"), tmp_path / "out.gguf"
    assay("quantize", model, "-t", kind, "--effort", "fast", "-o", path)
    assay("convert", path, "-t", "F32", "-o", tmp_path / "wide")
    original, found = files.decoded(model), files.effective(path)
    np.testing.assert_equal(files.effective(tmp_path / "wide"), found)
    names = [name for name, own in types(path).items() if own == kind]
    assert len(names) == 14
    for name in names:
        theirs = relative_error(files.ggml_round(kind, original[name].copy()), original[name])
        assert relative_error(found[name], original[name]) < 0.9 * theirs
    expected = ours(tmp_path / "wide", SAMPLE, 128, 1)["ppl"]
    assert ours(path, SAMPLE, 128, 1)["ppl"] == pytest.approx(expected, rel=1e-4)
    assert llama_ppl(path, SAMPLE, 128, 1) == pytest.approx(expected, rel=0.03)


def test_nvfp4_suits_each_experts_size(converted, tmp_path):
    name = "blk.0.ffn_up_exps.weight"

    def change(_, tensors):
        tensors[name] = tensors[name] * 10.0 ** np.arange(-8, 4)[:, None, None]

    model = files.rewrite(converted("qwen3moe"), tmp_path / "model", change)
    assay("quantize", model, "-t", "NVFP4", "--effort", "fast", "-o", tmp_path / "out")
    pairs = zip(files.effective(tmp_path / "out")[name], files.decoded(model)[name], strict=True)
    assert all(relative_error(*pair) < 0.008 for pair in pairs)


def test_q2_0_holds_a_ternary_model_exactly(tmp_path):
    draw = np.random.default_rng(2)
    scales = draw.uniform(0.001, 0.1, (64, 1)).astype(np.float16)
    weights = (draw.integers(-1, 2, (64, 64)) * scales).astype(np.float32).reshape(8, 512)
    model = files.write(tmp_path / "model", {"a.weight": weights})
    assay("quantize", model, "-t", "Q2_0", "--pure", "-o", tmp_path / "out")
    assert types(tmp_path / "out") == {"a.weight": "Q2_0"}
    assert np.array_equal(files.effective(tmp_path / "out")["a.weight"], weights)
    refused("families that it runs", "quantize", model, "-t", "NVFP4", "-o", tmp_path / "other")


def test_nvfp4_is_not_given_to_a_matrix_that_can_have_no_scale(converted):
    planned = result("quantize", converted("deepseek-v3"), "-t", "NVFP4", "--dry-run")["tensors"]
    kinds = {tensor["name"]: tensor["type"] for tensor in planned}
    assert [kinds[f"blk.0.attn_{n}.weight"] for n in ("q_b", "output")] == ["IQ4_NL", "NVFP4"]


@long
def test_calibration_lowers_the_loss_of_both_in_one_run(checkpoint, tmp_path):
    losses = []
    for effort in ("fast", "normal", "best"):
        job = ("-t", "NVFP4,Q2_0", "--effort", effort, *CALIBRATION, "--text", "sample")
        assay("run", checkpoint("qwen2"), *job, "--chunks", 4, "-o", tmp_path / effort)
        made = json.loads((tmp_path / effort / "report.json").read_text())["files"]
        losses.append(sorted(file["kld_mean"] for file in made))
    fast, *better = np.array(losses)
    assert all((loss > 0).all() and (loss < 0.9 * fast).all() for loss in better), losses
