"""--hadamard: the files that it writes, what it refuses, and a folder that has such files."""

import functools
import json
import shutil

import files
import numpy as np
import pytest
from oracles import by_chunk, ours
from test_joined import DELTA, EXPERTS, QKV, join
from test_library import Job
from test_model_card import rows, section
from test_mtp import model, their_drafts  # noqa: F401 - fixtures
from tools import (
    SAMPLE,
    SHORT,
    SIMULATED,
    assay,
    contents,
    llama_folder,
    llama_ppl,
    long,
    refused,
    result,
)

CALIBRATION = ("--calib", "sample", "-c", 64, "--calib-chunks", 4)
FAST = (*SHORT, "--effort", "fast")
TABLE = "token_embd.weight"
BUILD = "llama.cpp of commit f5e6915c2"


def slow(*cases):
    return [pytest.param(case, marks=long) for case in cases]


def settings(path):
    prefix = "prism.hadamard."
    found = files.keys(path).items()
    return {name.removeprefix(prefix): value for name, (_, value) in found if prefix in name}


def write(source, path, *flags, **options):
    assay("quantize", source, "--hadamard", *flags, "-o", path, **options)
    return path


def assert_same_model(path, original):
    found = ours(path, SAMPLE, 128, 1)
    assert by_chunk(found) == pytest.approx(by_chunk(ours(original, SAMPLE, 128, 1)), rel=1e-5)
    assert found["ppl"] == pytest.approx(llama_ppl(path, SAMPLE, 128, 1), rel=1e-4)


@pytest.mark.parametrize(
    "case",
    ["llama", "qwen35", *slow("llama3", "mixtral", "qwen3", "qwen3moe", "qwen35moe", "qwen3next")],
)
def test_unquantized_it_is_the_original_here_and_in_llama_cpp(converted, tmp_path, case):
    path = write(converted(case), tmp_path / "m.gguf", "-t", "F32")
    assert_same_model(path, converted(case))
    before, after, keys = files.stored(converted(case)), files.stored(path), settings(path)
    tables = keys.get("inverse_weight_names", [])
    assert tables == [TABLE] * ("output.weight" not in before)
    changed = {name for name in before if before[name] != after[name]}
    assert changed == {*keys["weight_names"], *tables}
    kinds = ("attn_output", "ffn_down", "ffn_up", "ssm_out", "attn_qkv.")
    assert {name for name in before if any(kind in name for kind in kinds)} <= changed


@pytest.mark.parametrize(
    ("width", "ffn", "block"), [(64, 96, 32), (192, 384, 64), (1024, 2048, 1024), (64, 72, 64)]
)
def test_a_matrix_is_w_d_h_in_the_largest_block(tmp_path, width, ffn, block):
    source, path = tmp_path / "a.gguf", tmp_path / "b.gguf"
    sizes = ("--width", width, "--ffn", ffn, "--vocab", 300, "--layers", 1)
    assay("synth", *sizes, "--seed", width + ffn, "-t", "F32", "-o", source)
    notes = assay("quantize", source, "--hadamard", "-t", "F32", "-o", path).stderr
    keys, before, after = settings(path), files.decoded(source), files.decoded(path)
    assert keys["block_size"] == block and f"blocks of {block}" in notes and BUILD in notes
    down, fits = "blk.0.ffn_down.weight", ffn % 32 == 0
    assert (down in keys["weight_names"]) == fits
    assert (f"stay unrotated, the first {down}" in notes) != fits
    ends = np.cumsum(keys["sign_widths"])
    signs = dict(zip(keys["sign_widths"], np.split(keys["sign_values"], ends[:-1]), strict=True))
    assert all(abs(own.mean()) < 0.5 for own in signs.values())
    transform = functools.reduce(np.kron, [[[1.0, 1], [1, -1]]] * (block.bit_length() - 1))
    for name in keys["weight_names"]:
        some = before[name][-8:]
        expected = (some * signs[some.shape[-1]]).reshape(-1, block) @ transform / np.sqrt(block)
        np.testing.assert_allclose(after[name][-8:].reshape(-1, block), expected, atol=1e-6)


@pytest.mark.parametrize("case", ["qwen35", *slow("qwen35moe", "llama")])
def test_joined_matrices_are_rotated_too(converted, tmp_path, case):
    """llama.cpp cannot rotate attn_qkv_gate, so it is written as its parts."""
    joins = {"qwen35": DELTA, "qwen35moe": EXPERTS, "llama": QKV}[case]
    source = files.rewrite(converted(case), tmp_path / "a", lambda _, found: join(found, joins))
    path = write(source, tmp_path / "b", "-t", "F32")
    assert_same_model(path, converted(case))
    listed = {name.split(".")[-2] for name in settings(path)["weight_names"]}
    assert set(DELTA["attn_qkv_gate"] if case == "qwen35" else joins) <= listed
    other = tmp_path / "other"
    assay("quantize", source, "-t", "Q4_0", "--pure", "-o", other)
    like = files.types(write(source, tmp_path / "c", "--like", other))
    assert {like[name] for name in settings(path)["weight_names"]} == {"Q4_0"}


@pytest.mark.parametrize("case", ["qwen35", *slow("qwen35moe", "qwen3next")])
@pytest.mark.parametrize("tied", [True, *slow(False)])
def test_llama_cpp_runs_an_mtp_model_and_drafts(model, their_drafts, tmp_path, case, tied):  # noqa: F811
    def tie(_, tensors):
        head = tensors.pop("output.weight", tensors[TABLE])
        tensors.update({TABLE: head} if tied else {"output.weight": head})

    source = files.rewrite(model(case), tmp_path / "a", tie)
    path = write(source, tmp_path / "b", "-t", "F32")
    assert ("inverse_weight_names" in settings(path)) == (tied and case == "qwen35")
    assert_same_model(path, source)
    for found, expected in zip(their_drafts(path)[:2], their_drafts(source)[:2], strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(
    ("case", "effort"),
    [
        ("llama", "normal"),
        *(
            pytest.param(case, effort, marks=long)
            for case in ("llama3", "qwen3moe", "qwen35", "qwen35moe")
            for effort in ("fast", "normal", "best")
        ),
    ],
)
def test_calibration_sees_the_rotated_inputs(converted, tmp_path, case, effort):
    """The file is that of a model that was rotated beforehand, whose imatrix is llama.cpp's."""
    flags, other = ("-t", "Q4_0", *CALIBRATION, "--effort", effort), tmp_path / "other"
    path = write(converted(case), tmp_path / "m", *flags)
    assay("quantize", write(converted(case), tmp_path / "f32", "-t", "F32"), *flags, "-o", other)
    assert files.stored(path) == files.stored(other)
    chunks = 8  # a single chunk of a random model with experts can differ by 2%
    job = ("--text", "sample", "-c", 128, "--chunks", chunks, "--kv", "f32")
    found = result("ppl", path, *job, "--activations", "llama-cpu")["ppl"]
    assert found == pytest.approx(llama_ppl(path, SAMPLE, 128, chunks), rel=0.01)


def test_it_spreads_an_outlier(tmp_path):
    source, plain = tmp_path / "m", tmp_path / "plain"
    assay("synth", "--vocab", 300, "--layers", 1, "-t", "F32", "-o", tmp_path / "even")

    def add_outliers(_, tensors):
        for name in [name for name in tensors if "ffn_down" in name]:
            tensors[name] = tensors[name] * np.where(np.arange(tensors[name].shape[1]) % 32, 1, 10)

    files.rewrite(tmp_path / "even", source, add_outliers)
    flags = ("-t", "F32", "--tensor-type", "ffn_down=Q4_0")
    assay("quantize", source, *flags, "-o", plain)
    found = result("kld", source, plain, write(source, tmp_path / "rotated", *flags), *SHORT)
    assert found["candidates"][1]["kld_mean"] < 0.7 * found["candidates"][0]["kld_mean"]


def test_a_size_has_sensitivities_of_its_own(small, tmp_path):
    flags, env = ("--bpw", 6, *CALIBRATION), {"ASSAY_CACHE": str(tmp_path / "cache")}
    assay("quantize", small(), *flags, "-o", tmp_path, env=env)
    done = result("quantize", small(), "--hadamard", *flags, "-o", tmp_path, env=env)
    assert len(list((tmp_path / "cache" / "sensitivities").iterdir())) == 2
    assert done["path"].endswith("-6bpw_HADAMARD-Q5_K_M_AUTO.gguf")
    assert done["bits_per_weight"] <= 6
    again = write(small(), tmp_path / "again", "--recipe", done["recipe"], *CALIBRATION)
    assert files.stored(again) == files.stored(done["path"])


def test_a_copied_matrix_keeps_its_type(small, tmp_path):
    path = write(small(), tmp_path / "m", "-t", "Q8_0", "--tensor-type", "attn_k=COPY")
    assert files.types(path)["blk.0.attn_k.weight"] == "F16"
    assay("quantize", small(), tmp_path / "copy", "COPY", "--hadamard")
    assert files.types(tmp_path / "copy") == files.types(small())


def test_rotating_a_quantized_matrix_requantizes_it(small, tmp_path):
    source, out = tmp_path / "q8", tmp_path / "out"
    assay("quantize", small(), "-t", "Q8_0", "-o", source)
    for flags in (("-t", "Q8_0"), ("COPY",), ("--bpw", 6, *CALIBRATION)):
        refused("is already Q8_0", "quantize", source, out, *flags, "--hadamard")
        assay("quantize", source, out, *flags, "--hadamard", "--allow-requantize", "--force")
        assert result("kld", small(), out, *SHORT)["candidates"][0]["kld_mean"] < 0.02


@long
def test_scale_tensors_are_added_and_kept(converted, tmp_path):
    original, plain = converted("llama3"), tmp_path / "plain"
    assay("quantize", original, "-t", "NVFP4", "-o", plain)
    path = write(original, tmp_path / "nvfp4", "-t", "NVFP4")
    assert "blk.0.attn_q.scale" in files.types(path)
    first, second = result("kld", original, plain, path, *SHORT)["candidates"]
    assert second["kld_mean"] < 1.5 * first["kld_mean"]
    widened = write(plain, tmp_path / "f32", "-t", "F32")
    assert result("kld", plain, widened, *SHORT)["candidates"][0]["kld_mean"] < 1e-5


def test_parts_a_dry_run_a_gpu_and_the_library_agree(small, tmp_path):
    whole = write(small(), tmp_path / "whole.gguf", "-t", "Q4_0")
    job = ("quantize", small(), "--hadamard", "-t", "Q4_0")
    assert result(*job, "--dry-run")["bytes"] == whole.stat().st_size
    parts = result(*job, "--split-max-tensors", 8, "-o", f"{tmp_path}/parts/")["paths"]
    assert "-Q4_0_HADAMARD-00001-of-" in parts[0]
    assert result("ppl", parts[0], *SHORT)["chunks"] == result("ppl", whole, *SHORT)["chunks"]
    library = Job()
    assert library("set", "hadamard", "true") == 0
    library.result("quantize", small(), "-t", "Q4_0", "--device", "cpu", "-o", tmp_path / "library")
    on_gpu = write(small(), tmp_path / "gpu", "-t", "Q4_0", program=SIMULATED)
    assert whole.read_bytes() == (tmp_path / "library").read_bytes() == on_gpu.read_bytes()


@pytest.mark.parametrize("command", ["quantize", "run"])
def test_what_it_cannot_go_with_is_refused_before_any_work(small, tmp_path, command):
    other, odd, out = tmp_path / "qwen2", tmp_path / "odd", tmp_path / "out"
    sizes = ("--vocab", 300, "--layers", 1)
    assay("synth", "--family", "qwen2", *sizes, "-o", other)
    assay("synth", "--width", 48, "--heads", 3, "--kv-heads", 3, "--ffn", 48, *sizes, "-o", odd)
    assay("imatrix", small(), *SHORT, "-o", tmp_path / "imatrix")
    job = ("--hadamard", "-t", "F16", "-o", out, *SHORT * (command == "run"))
    for words, source, *flags in [
        ("the architecture 'qwen2'", other),
        ("rows divisible by 32", odd),
        ("is rotated already", write(small(), tmp_path / "rotated", "-t", "F16")),
        ("cannot go with --imatrix", small(), "--imatrix", tmp_path / "imatrix"),
        ("cannot go with --engine", small(), "--engine", llama_folder()),
        ("decides the key prism.hadamard.version", small(), "--remove", "prism.hadamard.version"),
    ]:
        refused(words, command, source, *job, *flags)
    assert not out.exists()


@pytest.mark.usefixtures("old_llama")
def test_an_old_build_loads_it_and_is_wrong(converted, tmp_path):
    """This is what the notes and the card say."""
    path = write(converted("llama"), tmp_path / "m.gguf", "-t", "F32")
    right = ours(path, SAMPLE, 128, 1)["ppl"]
    assert llama_ppl(converted("llama"), SAMPLE, 128, 1) == pytest.approx(right, rel=1e-3)
    assert llama_ppl(path, SAMPLE, 128, 1) != pytest.approx(right, rel=0.01)


@pytest.fixture(scope="module")
def folder(small, tmp_path_factory):
    """Tests must not change it."""
    out = tmp_path_factory.mktemp("rotated")
    assay("run", small(), "--hadamard", "-t", "Q8_0,Q4_0", *SHORT, "--calib-chunks", 2, "-o", out)
    return out


def test_a_folder_of_rotated_files_warns_and_has_nothing_for_ollama(folder):
    names = {path.name for path in folder.iterdir()}
    assert not names & {"Modelfile", "template", "system", "params", "imatrix.gguf"}
    assert sorted(name.split("-")[-1] for name in names if name.endswith(".gguf")) == [
        "Q4_0_HADAMARD.gguf",
        "Q8_0_HADAMARD.gguf",
    ]
    assert BUILD in (folder / "README.md").read_text().split("\n## ")[0]
    assert f"Every file: It needs {BUILD}" in section(folder, "Before you use them")
    commands = section(folder, "Download and run")
    assert commands.index(BUILD) < commands.index("llama-server -hf")
    assert "Do not use these files in Ollama" in commands and "ollama " not in commands
    found = json.loads((folder / "report.json").read_text())["files"]
    assert 0 < found[0]["kld_mean"] < found[1]["kld_mean"] < 0.1


def test_a_run_resumes_and_has_quantizes_bytes(small, folder, tmp_path):
    out = shutil.copytree(folder, tmp_path / "out")
    job = ("--hadamard", "-t", "Q4_0", "--calib-chunks", 2)
    assert "is already made and measured" in assay("run", small(), *job, *SHORT, "-o", out).stderr
    alone = write(small(), tmp_path / "alone", *job, "-c", 64)
    assert alone.read_bytes() == next(out.glob("*Q4_0_HADAMARD.gguf")).read_bytes()


def test_plain_files_stay_the_advice_in_a_folder_with_both(small, folder, tmp_path):
    """Even Q4_1, which is larger than the rotated Q4_0, and uncalibrated."""
    out = shutil.copytree(folder, tmp_path / "out")
    assay("run", small(), "-t", "Q4_1", *FAST, "-o", out)
    notes = {row[0].split("]")[0][1:]: row[-1] for row in rows(section(out, "Files"))}
    assert len(notes) == 3 and notes["Q4_1"] == "The commands below use it"
    for text in (section(out, "Which file to choose"), section(out, "Download and run")):
        assert "Q4_1" in text and "HADAMARD" not in text
    assert "HADAMARD" not in (out / "Modelfile").read_text()
    caveat = section(out, "Before you use them")
    assert caveat.count("HADAMARD") == 2 and BUILD in caveat and "Q4_1" not in caveat
    next(out.glob("*Q4_1.gguf")).unlink()
    assay("run", small(), "--hadamard", "-t", "Q8_0", *SHORT, "-o", out)
    assert not (out / "Modelfile").exists()


def test_the_flag_and_not_a_recipes_name_marks_a_file(small, folder, tmp_path):
    recipe = next(folder.glob("*Q4_0_HADAMARD.recipe"))
    mine = shutil.copy(recipe, tmp_path / "mine.recipe")
    job = ("run", small(), "--recipe", recipe, "--recipe", mine, *FAST, "--dry-run")
    stem = recipe.name.removesuffix("Q4_0_HADAMARD.recipe")
    for flags, mark in (((), ""), (("--hadamard",), "_HADAMARD")):
        names = [file["name"] for file in result(*job, *flags, cwd=tmp_path)["files"]]
        assert names == [f"{stem}Q4_0{mark}.gguf", f"{stem}mine{mark}-Q4_0_CUSTOM.gguf"]


@long
@pytest.mark.parametrize("effort", ["fast", "normal"])
def test_a_plans_tasks_make_what_one_process_does(small, tmp_path, effort):
    (tmp_path / "plan").write_text(f'"{small()}" --hadamard -o a\n"{small()}" -o b\n')
    flags = ("-t", "Q4_0,6bpw", *SHORT, "--calib", "self", "--calib-chunks", 2, "--effort", effort)
    assay("run", "--plan", tmp_path / "plan", *flags, "--device", "cpu,cpu", "-o", tmp_path / "out")
    assay("run", small(), "--hadamard", *flags, "-o", tmp_path / "alone")
    assert contents(tmp_path / "out" / "a") == contents(tmp_path / "alone")
    assert not list((tmp_path / "out" / "b").glob("*HADAMARD*"))


@long
def test_a_gpu_calibrates_and_checks_it(small, tmp_path):
    flags = ("--hadamard", "-t", "Q4_0", *SHORT, "--calib", "sample", "--calib-chunks", 4)
    flags += ("--effort", "best")  # at which both devices use GPTAQ
    on_gpu = result("run", small(), *flags, "-o", tmp_path / "gpu", program=SIMULATED)["files"][0]
    on_cpu = result("run", small(), *flags, "-o", tmp_path / "cpu")["files"][0]
    assert "hadamard" in on_gpu["check_result"]["kernels"]["ran"]
    assert on_gpu["kld_mean"] == pytest.approx(on_cpu["kld_mean"], rel=0.3)
