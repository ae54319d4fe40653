"""What run calibrates when it is not told, and that a file follows its own settings alone."""

import json
import shutil

import files
import pytest
from tools import SAMPLE, SHORT, SIMULATED, assay, result, start

FEW = ("--calib-chunks", 4)


def made(*arguments, **options):
    return {file["type"]: file for file in result("run", *arguments, **options)["files"]}


def test_five_mixes_and_all_but_q8_0_calibrated(converted, tmp_path):
    job = (converted("llama"), *SHORT)
    usual = made(*job, "-o", tmp_path / "usual")
    assert [(mix, file["effort"]) for mix, file in usual.items()] == [
        ("Q8_0", "fast"),
        *((mix, "normal") for mix in ("Q6_K", "Q5_K_M", "Q4_K_M", "IQ4_XS")),
    ]
    assert ",".join(usual) in assay("run", "--help").stdout
    keys = result("info", usual["Q4_K_M"]["path"])["metadata"]
    assert (keys["quantize.imatrix.dataset"], keys["quantize.imatrix.chunks_count"]) == (
        "self",
        128,
    )
    assay("quantize", job[0], "-t", "Q4_K_M", "--calib", "self", "-c", 64, "-o", tmp_path / "own")
    assert files.stored(tmp_path / "own") == files.stored(usual["Q4_K_M"]["path"])


def test_the_fast_effort_and_an_imatrix_opt_out(converted, imatrix, tmp_path):
    model = converted("llama")
    for index, flags in enumerate([("--effort", "fast"), ("--imatrix", imatrix("llama"))]):
        (file,) = made(model, *SHORT, "-t", "Q4_K_M", *flags, "-o", tmp_path / f"{index}").values()
        notes = assay(
            "quantize", model, "-t", "Q4_K_M", *flags, "-o", tmp_path / "q", "--force"
        ).stderr
        assert file["effort"] == "fast" and files.stored(file["path"]) == files.stored(
            tmp_path / "q"
        )
        assert ("uncalibrated" in notes) == (index == 0)
    assert "uncalibrated" not in assay("quantize", model, "-t", "Q8_0", "-o", tmp_path / "8").stderr


def test_a_rule_below_8_bits_counts(small, tmp_path):
    job = (small(), *SHORT, *FEW, "-t", "Q8_0", "--tensor-type", "ffn_up=Q4_0", "-o", tmp_path)
    assert made(*job)["Q8_0"]["effort"] == "normal"


def test_a_long_context_is_for_measuring_alone(small, tmp_path):
    assay(
        "run",
        small(layers=1),
        "--text",
        "sample",
        "-c",
        1024,
        "--chunks",
        1,
        "-t",
        "Q4_0",
        "-o",
        tmp_path,
    )
    keys = result("info", tmp_path / "imatrix.gguf")["metadata"]
    assert (keys["imatrix.chunk_size"], keys["imatrix.chunk_count"]) == (512, 128)


def test_the_time_is_told_before_the_work_and_grows_with_it(small, tmp_path):
    job = ("run", small(), *SHORT, *FEW, "-t", "Q4_0", "-o", tmp_path / "short")
    assert "will take less than a minute" in assay(*job).stderr.splitlines()[0]
    assert "will take" not in assay(*job).stderr
    with start(
        "run",
        small(),
        *SHORT,
        "--calib-chunks",
        10**6,
        "-c",
        4096,
        "--chunks",
        1,
        "-t",
        "Q4_0",
        "-o",
        tmp_path / "long",
    ) as process:
        assert "hours" in process.stderr.readline()
        process.kill()


@pytest.mark.parametrize(
    ("source", "mix", "sibling", "flags"),
    [
        ("F32", "Q8_0", "Q4_0", FEW),
        ("F32", "Q4_0", "IQ2_XS", ("--effort", "fast")),
        ("F32", "Q4_0", "5bpw", ("--effort", "fast", "--calib", "sample")),
        ("Q4_K_M", "Q2_K", "Q4_K_S", ("--effort", "best", "--allow-requantize", *FEW)),
    ],
)
def test_a_file_does_not_depend_on_its_siblings(tmp_path, source, mix, sibling, flags):
    model = tmp_path / "model.gguf"
    assay("synth", "--layers", 1, "--ffn", 256, "--vocab", 300, "-t", source, "-o", model)
    job = (model, *SHORT, "-c", 32, *flags)
    alone = made(*job, "-t", mix, "-o", tmp_path / "alone")
    together = made(*job, "-t", f"{sibling},{mix}", "-o", tmp_path / "together")
    assert alone[mix]["parts"] == together[mix]["parts"]


def test_a_renamed_text_leaves_no_trace(small, tmp_path):
    job = ("run", small(), *SHORT, *FEW, "-t", "Q4_0", "-o", tmp_path / "out")
    for name in ("private.txt", "public.txt"):
        assay(*job, "--calib", shutil.copy(SAMPLE, tmp_path / name))
    assert [
        p for p in (tmp_path / "out").glob("*.*") if p.is_file() and b"private" in p.read_bytes()
    ] == []


def own_text(model, folder, memory):
    """The tokens that the model writes in so much of the simulated GPU's memory; and the notes."""
    job = (
        "run",
        model,
        *SHORT,
        "-c",
        40,
        "--calib-chunks",
        10,
        "-t",
        "Q4_0",
        "--task",
        "prepare:0",
    )
    notes = assay(*job, "--gpu-memory", memory, "-o", folder, program=SIMULATED).stderr
    assert result("info", folder / "imatrix.gguf")["metadata"]["imatrix.chunk_count"] == 10
    return json.loads((folder / ".assay" / "own-text.record").read_text())["tokens"], notes


def test_a_model_larger_than_the_gpu_is_calibrated_too(tmp_path):
    model = tmp_path / "model.gguf"
    assay("synth", "--layers", 24, "--width", 256, "--ffn", 256, "--vocab", 300, "-o", model)
    size = model.stat().st_size
    roomy, notes = own_text(model, tmp_path / "roomy", "8GiB")
    assert "passages" not in notes and "no room" not in notes
    assert own_text(model, tmp_path / "tight", size + (12 << 20))[0] == roomy
    streamed, notes = own_text(model, tmp_path / "streamed", size)
    assert "passages of 32 tokens" in notes and streamed != roomy


def test_a_small_gpu_serves_tasks_and_keeps_better_files(small, tmp_path):
    job = (small(), *SHORT, *FEW, "-t", "Q4_0", "-o", tmp_path)
    little = ("--gpu-memory", "256MiB")
    assert (
        made(*job, *little, "--device", "cuda:0,cuda:1", program=SIMULATED)["Q4_0"]["effort"]
        == "fast"
    )
    assert made(*job, program=SIMULATED)["Q4_0"]["effort"] == "normal"
    assert made(*job, *little, program=SIMULATED)["Q4_0"]["effort"] == "normal"


def test_without_openblas_the_default_effort_is_fast(small, tmp_path):
    (tmp_path / "libopenblas.so.0").write_text("no library")
    job, lacking = (small(), *SHORT, *FEW, "-t", "Q4_0"), {"LD_LIBRARY_PATH": str(tmp_path)}
    assert made(*job, "-o", tmp_path / "a", env=lacking)["Q4_0"]["effort"] == "fast"
    assert (tmp_path / "a" / "imatrix.gguf").exists()
    assay("run", *job, "--effort", "normal", "-o", tmp_path / "b", env=lacking, status=3)


def test_an_encoding_is_for_the_text_that_needs_it(small, tmp_path):
    text = SAMPLE.read_text().encode("ascii", "ignore").decode().replace("e", "é")
    for encoding in ("utf-8", "cp1252"):
        (tmp_path / encoding).write_text(text, encoding=encoding)
    found = []
    for index, (test, calibration) in enumerate([("utf-8", "cp1252"), ("cp1252", "utf-8")]):
        texts = ("--text", tmp_path / test, "--calib", tmp_path / calibration)
        job = (*texts, "--encoding", "CP1252", *SHORT[2:], *FEW, "-o", tmp_path / f"{index}")
        found.append(result("run", small(), "-t", "Q4_0", *job))
    plain = result("ppl", small(), "--text", tmp_path / "utf-8", *SHORT[2:])
    assert [each["base"]["ppl"] for each in found] == [plain["ppl"]] * 2
    assert found[0]["files"][0]["kld_mean"] == found[1]["files"][0]["kld_mean"]


@pytest.mark.parametrize(
    ("flag", "setting"),
    [
        (("--allow-requantize",), "permission to requantize"),
        (("--calib-chunks", 10**6), "number of calibration chunks"),
    ],
)
def test_a_size_is_allocated_again_when_a_flag_changes_it(small, tmp_path, flag, setting):
    model, text = tmp_path / "model.gguf", tmp_path / "text"
    assay("quantize", small(layers=1), "-t", "F16", "--tensor-type", "ffn_up=Q8_0", "-o", model)
    text.write_text(SAMPLE.read_text()[:6000])
    job = (model, *SHORT, "-c", 4, "--bpw", 6, "--effort", "fast", "--calib", text)
    before = made(*job, "-o", tmp_path / "out")["6bpw"]
    notes = assay("run", *job, *flag, "-o", tmp_path / "out").stderr
    assert f"since the {setting} is not the same" in notes
    fresh = made(*job, *flag, "-o", tmp_path / "fresh")["6bpw"]
    assert fresh["expected_kld"] != before["expected_kld"]
    assert made(*job, *flag, "-o", tmp_path / "out")["6bpw"]["parts"] == fresh["parts"]
