"""What run's checks save, and that they still catch each planted fault."""

import pytest
from test_check import FAULTS, MODELS, places
from tools import SHORT, SIMULATED, assay, result

FAST = (*SHORT, "--effort", "fast")


def synth(folder, *flags):
    assay("synth", *flags, "-o", folder / "model.gguf")
    return folder / "model.gguf"


def run(fault, model, *flags, status=1):
    job = ("run", model, "--allow-requantize", *flags, "-o", model.parent / "out", "--force")
    return result(*job, program=SIMULATED, env={"ASSAY_FAULT": fault}, status=status)


def checks_of(found):
    """Each file's verdict, and the number of chunks that were judged."""
    return [(file["check"], len(file["check_result"]["chunks"])) for file in found["files"]]


@pytest.mark.parametrize(
    ("fault", "flags", "expected"),
    [
        ("decoder", (), [("fail", 3), ("pass", 3), ("fail", 1), ("pass", 1)]),
        ("decoder", ("--baseline", 1), [("fail", 3), ("pass", 3), ("fail", 3), ("pass", 3)]),
        ("mask", (), [("fail", 3)] * 4),
    ],
)
def test_checks_are_brief_once_a_file_has_passed(tmp_path, fault, flags, expected):
    model = tmp_path / "model.gguf"
    assay("synth", "--layers", 1, "--width", 256, "--ffn", 256, "--vocab", 300, "-o", model)
    job = ("run", model, *FAST, *flags, "-t", "IQ3_S,Q8_0,IQ3_M,Q4_0", "-o", tmp_path / "out")
    found = result(*job, program=SIMULATED, env={"ASSAY_FAULT": fault}, status=1)
    assert checks_of(found) == expected


def test_each_check_finds_its_baselines_made(small, tmp_path):
    """The CPU made them while other files were written or measured."""
    job = ("run", small(), *FAST, "-t", "Q8_0,Q4_0,Q5_0", "--kv", "f16,f32", "-o", tmp_path / "out")
    found = result(*job, program=SIMULATED, env={"ASSAY_CACHE": str(tmp_path / "cache")})
    assert [file["check_result"]["cached_chunks"] for file in found["files"]] == [2, 2, 1, 1, 1, 1]


@pytest.mark.parametrize(
    "fault,name,flags,place", [f[:4] for f in FAULTS], ids=[f[0] for f in FAULTS]
)
def test_each_fault_fails_a_run(tmp_path, fault, name, flags, place):
    mix = "IQ3_S" if fault == "decoder" else "Q8_0"
    text = ("--text", "sample", "-c", 64, "--chunks", 4, "--effort", "fast")
    (file,) = run(fault, synth(tmp_path, *MODELS[name]), "-t", mix, *text, *flags)["files"]
    assert file["check"] == "fail" and places(file["check_result"]) == {place}


def test_the_fp32_path_runs_only_beside_a_suspect(tmp_path):
    job = (synth(tmp_path, *MODELS["odd"]), "-t", "Q8_0", *FAST, "-c", 64, "--chunks", 48)
    sound = run("", *job, status=0)["files"][0]["check_result"]
    assert sound["baseline_chunks"] == [0, 24] and sound["fp16_plain_chunks"] == 46
    raced = run("barrier,layer=1,chunk=9,amount=0.15", *job)["files"][0]["check_result"]
    assert [finding["chunk"] for finding in raced["findings"]] == [9]
    assert 0 < raced["fp16_plain_chunks"] < 45
    full = run("", *job, "--baseline", 2, status=0)["files"][0]["check_result"]
    assert full["fp16_plain_chunks"] == 0


@pytest.mark.parametrize(
    ("family", "layer", "flags", "calibrates"),
    [
        ("llama", 0, (), False),
        ("llama", 1, (), True),
        ("llama", 1, ("--baseline", 1), False),
        ("gemma3", 1, (), False),  # its first layer without a window
    ],
)
def test_a_repeated_layer_is_replayed_in_the_first_file(tmp_path, family, layer, flags, calibrates):
    """The fault is too small to make a suspect."""
    model = synth(tmp_path, "--family", family, "--layers", 2)
    job = ("-t", "Q4_0", *SHORT, "--calib-chunks", 2, *flags)
    found = run(f"noise,layer={layer},amount=0.002", model, *job)
    (file,) = found["files" if calibrates else "failures"]
    assert places(file["check_result"]) == {(layer, "attention", "flash")}


def test_more_chunks_of_a_mixture_of_experts_go_to_the_cpu(tmp_path):
    job = (synth(tmp_path, *MODELS["mixtral"]), "-t", "Q8_0", *FAST, "--chunks", 16)
    (file,) = run("", *job, status=0)["files"]
    assert set(range(0, 16, 2)) <= set(file["check_result"]["baseline_chunks"])
