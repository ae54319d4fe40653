"""Files with prism.hadamard.* keys. A rotated file is the same model as the one it was made of."""

import functools
import re

import files
import numpy as np
import pytest
from oracles import by_chunk, ours
from test_mtp import CALIBRATION, model  # noqa: F401 - a fixture
from tools import SAMPLE, SHORT, SIMULATED, assay, llama, llama_ppl, long, refused, result

import gguf

ALL = r"attn_(q|k|v|qkv|gate|output)\.|ffn_(gate|up|down)(_exps|_shexp)?\.|ssm_out|^output\."
SOME = r"attn_k\.|ffn_up\.|blk\.1\.ffn_down\."
TABLE = "token_embd.weight"

# name: the case, the block size, the matrices, and whether there are signs and a rotated table
FORMS = {
    "tied": ("llama", 256, ALL, True, True),
    "some": ("qwen3", 128, SOME, False, False),
    "hybrid": ("qwen35", 64, ALL, True, True),
    "experts": ("qwen3moe", 32, ALL, True, False),
    "shared": ("qwen35moe", 32, ALL, False, True),
    "next": ("qwen3next", 32, ALL, True, True),
}


def rotate(source, path, block, pattern, signed, table, grouped=False, changes=None):
    """`changes` replaces keys, by the ends of their names; None removes one."""
    tensors, chance = files.decoded(source), np.random.default_rng(1)
    names = [name for name in tensors if re.search(pattern, name)]
    widths = sorted({tensors[name].shape[-1] for name in [*names, TABLE]})
    signs = {width: chance.choice([-1 if signed else 1, 1], width) for width in widths}
    transform = functools.reduce(np.kron, [[[1, 1], [1, -1]]] * (block.bit_length() - 1))
    for name in names + [TABLE] * table:
        rows = tensors[name]
        if grouped and "ssm_out" in name:  # 3 value heads of 32 for each of 2 key heads
            rows = rows.reshape(-1, 3, 2, 32).swapaxes(1, 2).reshape(rows.shape)
        blocks = (rows * signs[rows.shape[-1]]).reshape(-1, block)
        tensors[name] = (blocks @ transform / np.sqrt(block)).reshape(rows.shape)
    tied = table and "output.weight" not in tensors
    settings = {
        "version": 2 if tied else 1,
        "tied_output": tied or None,
        "block_size": block,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "sign_mode": "explicit" if signed else "identity",
        "sign_widths": widths if signed else None,
        "sign_values": np.concatenate([*signs.values()]).tolist() if signed else None,
        "weight_names": names,
        "inverse_weight_names": [TABLE] if table else None,
        "gdn_v_grouped": grouped or None,
    } | (changes or {})
    keys = files.keys(source)
    writer = gguf.GGUFWriter(path, keys.pop("general.architecture")[1])
    for name, (kinds, value) in keys.items():
        writer.add_key_value(name, value, *kinds)
    add = {int: writer.add_uint32, bool: writer.add_bool, str: writer.add_string}
    for name, value in settings.items():
        if value is not None:
            add.get(type(value), writer.add_array)(f"prism.hadamard.{name}", value)
    for name, tensor in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(tensor, np.float32))
    files.finish(writer)
    return path


@pytest.fixture(scope="module")
def rotated(converted, tmp_path_factory):
    @functools.cache
    def make(form):
        case, *how = FORMS[form]
        path = tmp_path_factory.mktemp("rotated") / f"{form}.gguf"
        return rotate(converted(case), path, *how, grouped=form == "hybrid")

    return make


@pytest.mark.parametrize(
    "form", [*list(FORMS)[:4], *(pytest.param(f, marks=long) for f in list(FORMS)[4:])]
)
def test_it_is_the_original_here_and_in_llama_cpp(converted, rotated, form):
    found = ours(rotated(form), SAMPLE, 128, 2)
    expected = ours(converted(FORMS[form][0]), SAMPLE, 128, 2)
    assert by_chunk(found) == pytest.approx(by_chunk(expected), rel=1e-5)
    assert found["ppl"] == pytest.approx(llama_ppl(rotated(form), SAMPLE, 128, 2), rel=1e-4)


@pytest.mark.parametrize(
    "form", ["hybrid", *(pytest.param(form, marks=long) for form in ("some", "experts"))]
)
def test_a_gpu_runs_it_in_waves_and_in_decoding(rotated, form):
    for flags in ((), ("--ubatch", 1, "--kv", "q8_0")):
        text = ("--text", "sample", "-c", 32, "--chunks", 2)
        found = result("check", rotated(form), *text, *flags, program=SIMULATED)
        assert found["verdict"] == "pass"
        assert "hadamard" in found["kernels"]["ran"]


def test_a_saved_run_keeps_the_rotated_head(converted, rotated, tmp_path):
    assay("ppl", rotated("tied"), *SHORT, "--kv", "f32", "--save", tmp_path / "run")
    found = result("kld", tmp_path / "run", converted("llama"), "--kv", "f32")
    assert found["candidates"][0]["kld_mean"] < 1e-6


def test_an_mtp_layer_shares_the_rotated_table_and_head(model, tmp_path):  # noqa: F811
    path = rotate(model("qwen35"), tmp_path / "m.gguf", 64, ALL, True, True)
    found, expected = (result("ppl", p, *SHORT, "--kv", "f32") for p in (path, model("qwen35")))
    assert found["mtp"] == pytest.approx(expected["mtp"], rel=1e-4)


def test_the_imatrix_is_of_the_rotated_inputs(rotated, tmp_path):
    path, text = rotated("hybrid"), ("-c", 128, "--chunks", 1)
    assay("imatrix", path, "--text", "sample", *text, "-o", tmp_path / "ours.gguf")
    flags = ("--process-output", "-t", 1, "-o", tmp_path / "theirs.gguf")
    llama("imatrix", "-m", path, "-f", SAMPLE, *text, *flags)
    found, expected = (files.decoded(tmp_path / f"{side}.gguf") for side in ("ours", "theirs"))
    names = [name for name in expected if name.endswith("in_sum2")]
    assert "output.weight.in_sum2" in names
    for name in names:
        np.testing.assert_allclose(found[name], expected[name], rtol=0.02, err_msg=name)


@pytest.mark.parametrize("form", ["some", pytest.param("tied", marks=long)])
def test_each_effort_quantizes_it(rotated, tmp_path, form):
    """On the calibration text. No scale may move across a rotation, nor a Hessian be shared."""
    outs = [tmp_path / f"{effort}.gguf" for effort in ("fast", "normal", "best")]
    for out in outs:
        assay(
            "quantize", rotated(form), "-t", "Q5_K_M", *CALIBRATION, "--effort", out.stem, "-o", out
        )
    found = result("kld", rotated(form), *outs, *SHORT)["candidates"]
    fast, normal, best = (candidate["kld_mean"] for candidate in found)
    assert max(normal, best) < fast


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"version": 3}, "version must be 1 or 2"),
        ({"version": None}, "version must be 1 or 2"),
        ({"version": 1}, "must be 2, and"),
        ({"tied_output": False}, "must be 2, and"),
        ({"inverse_weight_names": None}, "must be 2, and"),
        ({"block_size": 48}, "power of two"),
        ({"block_size": 512, "sign_mode": "identity"}, "does not divide"),
        ({"block_size": "64"}, "block_size must be one number"),
        ({"transform": "paley"}, "transform must be"),
        ({"axis": "output"}, "axis must be"),
        ({"sign_mode": "seeded"}, "identity or explicit"),
        ({"sign_widths": None}, "explicit signs need"),
        ({"sign_widths": [256, 256, 256]}, "different multiples"),
        ({"sign_widths": [256]}, "add up to 256"),
        ({"sign_widths": [768]}, "has no signs"),
        ({"sign_values": [2] * 768}, "only 1 and -1"),
        ({"weight_names": ["blk.7.attn_q.weight"]}, "is missing"),
        ({"weight_names": ["blk.0.attn_norm.weight"]}, "cannot be rotated"),
        ({"weight_names": ["blk.0.attn_q.weight"] * 2}, "twice"),
        ({"inverse_weight_names": ["blk.0.attn_q.weight"]}, "cannot be rotated"),
        ({"seed": 1}, "prism.hadamard.seed is not supported"),
    ],
)
def test_wrong_keys_are_refused_by_name(converted, tmp_path, changes, words):
    path = rotate(converted("llama"), tmp_path / "m", 64, ALL, True, True, changes=changes)
    refused(words, "ppl", path, *SHORT)


def test_only_llama_cpps_families_are_taken(converted, tmp_path):
    path = rotate(converted("qwen2"), tmp_path / "m", 64, ALL, False, False)
    refused("not supported in the family qwen2", "ppl", path, *SHORT)


def test_a_rotated_checkpoint_is_refused(own_checkpoint):
    folder = own_checkpoint("llama")
    (folder / "hadamard_packing.json").write_text("{}")
    refused("hadamard_packing.json", "ppl", folder, *SHORT)
