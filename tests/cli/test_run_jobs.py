"""Several models, plans, several devices, running again, and the folder that comes out."""

import json
import re
import shutil
import signal
import subprocess

import files
import huggingface_hub
import pytest
from tools import SAMPLE, SHORT, SIMULATED, assay, contents, figures, llama, refused, result, start

CALIBRATION = ("--calib", "sample", "--calib-chunks", 4)
TYPES = ("-t", "Q8_0,Q4_0,5bpw")


def remade(folder, *arguments, **options):
    """The GGUF files that a run writes, and the number of files that it measures."""

    def stamps(pattern):
        return {(path.name, path.stat().st_mtime_ns) for path in folder.glob(pattern)}

    before = stamps("*.gguf"), stamps(".assay/*.measured.record")
    assay("run", *arguments, "-o", folder, **options)
    names = {name.split("-")[-1].removesuffix(".gguf") for name, _ in stamps("*.gguf") - before[0]}
    return names, len(stamps(".assay/*.measured.record") - before[1])


def test_only_what_is_missing_or_stale_is_done_again(small, tmp_path):
    out, model, text = tmp_path / "out", tmp_path / "model.gguf", tmp_path / "text"
    shutil.copy(small(), model)
    text.write_text(SAMPLE.read_text()[:2000])
    job = (model, *SHORT, "--calib", text, "--calib-chunks", 4, "-t", "Q8_0,Q4_0")
    both, everything = {"Q8_0", "Q4_0"}, ({"Q8_0", "Q4_0", "imatrix"}, 2)
    assert remade(out, *job) == everything
    first = contents(out), figures(out)
    assert remade(out, *job) == (set(), 0)
    moved = out.rename(tmp_path / "moved")
    assert remade(moved, small(), *job[1:]) == (set(), 0)
    moved.rename(out)

    (path,) = out.glob("*Q4_0.gguf")
    path.unlink()
    next(out.glob(".assay/*Q8_0.measured.record")).write_text("{")
    assert remade(out, *job) == ({"Q4_0"}, 2)
    assert (contents(out), figures(out)) == first

    assert remade(out, *job, "-t", "Q5_0") == ({"Q5_0"}, 1)
    assert remade(out, *job, "--kv", "f32") == (set(), 3)
    next(out.glob("*Q5_0.gguf")).unlink()
    assert remade(out, *job, "--effort", "fast") == (both, 2)
    assert remade(out, *job, "--effort", "fast", "--set", "general.author=Me") == (both, 2)
    text.write_text(SAMPLE.read_text()[2000:4000])
    assert remade(out, *job) == everything
    assert remade(out, *job, "--force") == everything
    shutil.copy(small(2), model)
    assert remade(out, *job, "--force") == everything


def test_a_gpu_checks_what_the_cpu_could_not_and_a_failure_is_tried_again(small, tmp_path):
    job = (small(), *SHORT, "-t", "Q8_0")
    remade(tmp_path, *job)
    faulty = {"program": SIMULATED, "env": {"ASSAY_FAULT": "mask"}, "status": 1}
    assert remade(tmp_path, *job, **faulty) == (set(), 1)
    assert "disagrees" in (tmp_path / "report.md").read_text()
    assert [remade(tmp_path, *job, program=SIMULATED)[1] for _ in range(2)] == [1, 0]
    assert figures(tmp_path)[0][0]["check"] == "pass"


@pytest.mark.parametrize("effort", ["normal", "best"])
def test_a_calibrated_file_resumes_from_its_last_layer(small, shim, tmp_path, effort):
    job = ("run", small(layers=6), *SHORT, *CALIBRATION, "-t", "Q4_0,Q5_0", "--effort", effort)
    assay(*job, "-o", tmp_path / "whole")
    assay(*job, "-o", tmp_path / "cut", env=shim(syncs=15, signal=9), status=-9)
    assert not list((tmp_path / "cut").glob("*Q*.gguf"))
    notes = assay(*job, "-o", tmp_path / "cut").stderr
    assert f"resuming: {2 if effort == 'normal' else 5} of 7 layers are finished" in notes
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")
    assert not list((tmp_path / "cut").glob(".assay/*.draft"))

    assay(*job, "-o", tmp_path / "other", env=shim(syncs=15, signal=9), status=-9)
    assert "resuming" not in assay(*job, "--calib-chunks", 3, "-o", tmp_path / "other").stderr


@pytest.mark.parametrize("has_holes", [True, False])
def test_encoded_tensors_leave_the_disk_as_their_file_is_written(shim, tmp_path, has_holes):
    model = tmp_path / "model.gguf"
    assay("synth", "--layers", 6, "--width", 256, "--ffn", 1024, "-o", model)
    job = ("run", model, *SHORT, *CALIBRATION, "-t", "Q4_0")
    disk = {"no_holes": not has_holes}
    dry = result(*job, "-o", tmp_path / "new" / "out", "--dry-run", env=shim(**disk))
    assert dry["disk_bytes"] == dry["bytes"] * (1 if has_holes else 2)

    # The disk fills up when most of the file is written.
    assay(*job, "-o", tmp_path / "cut", env=shim(**disk, room=1.9 * dry["bytes"]), status=3)
    (draft,) = (tmp_path / "cut").glob(".assay/*.draft")
    share = 512 * draft.stat().st_blocks / draft.stat().st_size
    assert share < 0.3 if has_holes else share > 0.9
    assert ("resuming: 7 of 7" in assay(*job, "-o", tmp_path / "cut").stderr) != has_holes
    assay(*job, "-o", tmp_path / "whole")
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")


@pytest.mark.parametrize(
    "flags",
    [
        ("-t", "Q4_K_M", "--effort", "best", "-c", 64, "--calib-chunks", 256),
        ("-t", "NVFP4", "--split-max-tensors", 5, *CALIBRATION[2:]),
        ("--bpw", 4, "--hadamard", *CALIBRATION[2:]),
    ],
    ids=["distilled", "split", "rotated"],
)
def test_no_encoded_row_is_read_after_it_has_left_the_disk(shim, tmp_path, flags):
    assay("synth", "--layers", 1, "-o", tmp_path / "model.gguf")
    job = ("quantize", tmp_path / "model.gguf", "--calib", "sample", *flags)
    for name, no_holes in (("punched", False), ("whole", True)):
        assay(*job, "-o", f"{tmp_path / name}/", env=shim(no_holes=no_holes))
    assert contents(tmp_path / "punched") == contents(tmp_path / "whole") != {}


def test_files_that_are_hashed_together_get_their_own_sums(small, tmp_path):
    mixes = "Q8_0,Q5_1,Q5_0,Q4_1,Q4_0,IQ4_NL"
    assay("run", small(), *SHORT, "--effort", "fast", "-t", mixes, "--threads", 8, "-o", tmp_path)
    checked = subprocess.check_output(["sha256sum", "-c", "SHA256SUMS"], cwd=tmp_path, text=True)
    assert checked.count(".gguf: OK") == checked.count(".recipe: OK") == 6
    assert not list(tmp_path.glob(".assay/staging/*"))


def test_files_that_are_not_the_runs_own_need_force(small, tmp_path):
    job = ("run", small(), *SHORT, *CALIBRATION, "-t", "Q8_0", "-o", tmp_path)
    for name in ("synth-tiny-88K-Q8_0.gguf", "imatrix.gguf", "report.html", "SHA256SUMS"):
        (tmp_path / name).write_text("mine")
        assert f"{name} exists; --force" in assay(*job, status=2).stderr
        assert contents(tmp_path).keys() <= {name}
        (tmp_path / name).unlink()
    assay(*job)
    (tmp_path / "README.md").write_text("mine")
    assert "README.md is not as assay wrote it" in assay(*job, "-t", "Q4_0").stderr
    assert (tmp_path / "README.md").read_text() == "mine"
    assert "Q4_0" in (tmp_path / "Modelfile").read_text()
    assay(*job, "--force")
    assert (tmp_path / "README.md").read_text().startswith("---")


def test_the_disk_is_checked_first(small, shim, tmp_path):
    job = ("run", small(), *SHORT, "-t", "F16,Q8_0,Q4_0", "-o", tmp_path)
    refused(f"{tmp_path}: No space left", *job, env=shim(free=small().stat().st_size), status=3)
    assert not contents(tmp_path)


def test_one_failure_does_not_stop_the_others(small, tmp_path):
    broken, out = tmp_path / "broken.gguf", tmp_path / "out"
    broken.write_bytes(small().read_bytes()[:-9])
    job = ("run", small(1), broken, small(2), *SHORT, "-t", "Q8_0,Q4_0", "-o", out)
    done = assay(*job, status=2)
    assert f"Failed: {broken}" in done.stdout and "truncated" in done.stderr.splitlines()[-1]
    summary = json.loads((out / "summary.json").read_text())
    assert [(m["files"], m["status"]) for m in summary["models"]] == [(2, 0), (0, 2), (2, 0)]
    assert len(summary["files"]) == 4 and "truncated" in (out / "summary.md").read_text()
    assay("run", small(2), *job[4:-1], tmp_path / "alone")
    assert contents(out / "small-2") == contents(tmp_path / "alone")

    shutil.copy(small(3), broken)
    assert assay(*job).stderr.count("already made and measured") == 4
    assert assay("report", out / "summary.json").stdout.count("done") == 3
    assert len(result(*job, "--max-kld", 1e-9, status=1)["failures"]) == 3


def test_one_file_that_fails_leaves_the_rest(small, tmp_path):
    def enlarge(_, tensors):
        tensors["blk.0.ffn_up.weight"] = tensors["blk.0.ffn_up.weight"] * 1e6

    model = files.rewrite(small(), tmp_path / "large.gguf", enlarge)
    found = result("run", model, *SHORT, "-t", "F16,BF16", "-o", tmp_path / "out", status=2)
    (failure,) = found["failures"]
    assert failure["name"].endswith("-F16") and "blk.0.ffn_up.weight" in failure["error"]
    assert [file["type"] for file in found["files"]] == ["BF16"]


def test_a_crash_costs_one_model(small, tmp_path):
    job = ("run", small(layers=6), small(2), *SHORT, *CALIBRATION, "-t", "Q8_0", "-o", tmp_path)
    found = result(*job, program=SIMULATED, env={"ASSAY_FAULT": "crash,layer=4"}, status=1)
    assert [model["status"] for model in found["models"]] == [1, 0]


def test_a_plan_gives_each_model_its_flags(small, tmp_path):
    spaced = shutil.copy(small(2), tmp_path / "my $model's.gguf")
    plan = tmp_path / "plan"
    plan.write_text(f'# Mine\n{small()} --bpw 6 -o first # here\n\n"{spaced}" --kv=f32\n')
    found = result(
        "run", "--plan", plan, *SHORT, *CALIBRATION, "-t", "Q8_0", "-o", tmp_path / "out"
    )
    assert [(f["type"], f["kv"], f["path"].split("/")[-2]) for f in found["files"]] == [
        ("6bpw", "f16", "first"),
        ("Q8_0", "f32", "my $model's"),
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("b.gguf -t Q4_K_X", "line 3: unknown type 'Q4_K_X'; did you mean Q4_K_M?"),
        ("b.gguf --kv f17", "line 3: unknown cache type"),
        ("my model.gguf", "line 3: a line has one model"),
        ("'b.gguf", "line 3: a quote is not closed"),
        ("b.gguf --threads 1", "--threads does not go with"),
        ("b.gguf -o ../up", "inside the run's"),
        ("other/a.gguf", "would share the folder"),
        ("b.gguf -o ./a/", "would share the folder"),
        ("b.gguf -o a//.", "would share the folder"),
        ("b.gguf --text sample --text y", "y: no such text file"),
    ],
)
def test_a_bad_plan_is_refused_before_any_work(tmp_path, line, words):
    (tmp_path / "plan").write_text(f"a.gguf\r\n\r\n{line}\r\n")
    refused(words, "run", "--plan", tmp_path / "plan", "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("calibration", [("--effort", "fast"), ("--effort", "best")])
def test_several_devices_make_the_same_folder(small, tmp_path, calibration):
    """The model writes its own text, once."""
    job = ("run", small(), *SHORT, *TYPES, *calibration, "--calib-chunks", 4)
    assay(*job, "-o", tmp_path / "one", program=SIMULATED)
    assay(*job, "--device", "cuda:0,cuda:1", "-o", tmp_path / "two", program=SIMULATED)
    assert contents(tmp_path / "two") == contents(tmp_path / "one")
    assert figures(tmp_path / "two") == figures(tmp_path / "one")
    assert {file["check"] for file in figures(tmp_path / "two")[0]} == {"pass"}


def test_tasks_share_one_calibration_and_one_base(small, tmp_path):
    job = (small(), *SHORT, *TYPES, *CALIBRATION, "--effort", "fast")
    cache = {"ASSAY_CACHE": str(tmp_path / "cache")}
    out = tmp_path / "out"
    assert remade(out, *job, "--task", "prepare:0", env=cache) == ({"imatrix"}, 0)
    (base,), (sensitivities,) = out.glob(".assay/*.base"), (tmp_path / "cache").glob("sens*/*")
    stamp = sensitivities.stat().st_mtime_ns
    assert remade(out, *job, "--task", "make:2", env=cache) == ({"Q4_K_M_AUTO"}, 1)
    assert sensitivities.stat().st_mtime_ns == stamp
    whole = base.read_bytes()
    base.write_bytes(whole[:-3000] + bytes(100) + whole[-2900:])
    assert (
        f"{base} is truncated or damaged"
        in assay("run", *job, "-o", out, "--task", "make:0").stderr
    )
    found = result("run", *job, "-o", out, "--task", "report:0", status=3)
    assert [failure["error"] for failure in found["failures"]] == ["its task did not finish"]
    assert remade(out, *job) == ({"Q4_0"}, 1) and not base.exists()


def test_a_device_that_is_not_there_is_in_the_summary(small, tmp_path):
    job = ("run", small(), *SHORT, "-t", "Q8_0,Q4_0", "--device", "cpu,cuda:1", "-o", tmp_path)
    found = result(*job, status=3)
    assert len(found["files"]) == 1 and "GPU" in found["failures"][0]["error"]


def test_two_runs_take_turns(small, shim, tmp_path):
    job = ("run", small(), *SHORT, *TYPES, *CALIBRATION)
    cache = {"ASSAY_CACHE": str(tmp_path / "cache")}
    assay(*job, "-o", tmp_path / "alone")
    with start(*job, "-o", tmp_path / "out", env=cache | shim(syncs=9, signal=signal.SIGSTOP)) as a:
        while open(f"/proc/{a.pid}/stat").read().split()[2] != "T":  # noqa: SIM115
            assert a.poll() is None
        assay(*job, "-o", tmp_path / "beside", env=cache)
        with start(*job, "-o", tmp_path / "out", env=cache) as b:
            assert any("waiting for another run" in line for line in b.stderr)
            a.send_signal(signal.SIGCONT)
            assert b.stderr.read().count("already made and measured") == 3
    assert a.returncode == b.returncode == 0
    assert (
        contents(tmp_path / "out") == contents(tmp_path / "beside") == contents(tmp_path / "alone")
    )


def test_the_folder_is_ready_to_publish(checkpoint, tmp_path):
    folder = tmp_path / "models--Birds--Heron-1M" / "snapshots" / "abc"
    shutil.copytree(checkpoint("llama"), folder)
    (folder / "README.md").write_text(
        "---\nlicense: other\nlicense_name: 'a: \"b\" c'\nlanguage: [en, no]\n---\n"
    )
    (folder / "generation_config.json").write_text('{"temperature": 0.6, "top_k": 20}')
    out = tmp_path / "out"
    done = assay(
        "run",
        folder,
        *SHORT,
        "--calib",
        SAMPLE,
        "--calib-chunks",
        2,
        "-t",
        "Q4_K_M,Q8_0",
        "-o",
        out,
    )
    assert "licence" not in done.stderr
    card = huggingface_hub.ModelCard.load(out / "README.md")
    assert (card.data.license, card.data.license_name) == ("other", 'a: "b" c')
    assert (card.data.base_model, card.data.language) == ("Birds/Heron-1M", ["en", "no"])
    assert card.data.tags == ["gguf", "imatrix"] and str(tmp_path) not in card.content
    assert str(SAMPLE.parent) not in card.content
    for file in figures(out)[0]:
        path, again = out / file["name"], tmp_path / file["name"]
        row = next(line for line in card.text.splitlines() if line.startswith(f"| {path.name}"))
        assert f"| {result('info', path)['bits_per_weight']:.2f} |" in row
        assert all(name in row for name in set(files.types(path).values()) - {"F32"})
        recipe = ("--recipe", path.with_suffix(".recipe"), "--calib", SAMPLE, "--calib-chunks", 2)
        assay("quantize", folder, *recipe, "-c", 64, "-o", again)
        assert again.read_bytes() == path.read_bytes()
    sums = subprocess.run(
        ["sha256sum", "-c", "SHA256SUMS"], cwd=out, capture_output=True, check=True
    )
    assert sums.stdout.count(b"OK") == 5
    lines = (out / "Modelfile").read_text().splitlines()
    assert [line for line in lines if re.match(r"(# )?FROM|PARAMETER t", line)] == [
        "FROM ./Heron-1M-Q4_K_M.gguf",
        "# FROM ./Heron-1M-Q8_0.gguf",
        "PARAMETER temperature 0.6",
        "PARAMETER top_k 20",
    ]
    requantize = ("--allow-requantize", "--imatrix", out / "imatrix.gguf", path)
    llama("quantize", *requantize, tmp_path / "theirs.gguf", "IQ2_XS", 1)


def test_a_missing_licence_gets_a_warning_and_inputs_stay(own_checkpoint, imatrix):
    folder = own_checkpoint("llama")
    (folder / "README.md").write_text("Mine")
    sums = shutil.copy(imatrix("llama"), folder / "imatrix.gguf")
    done = assay("run", folder, *SHORT, "-t", "Q4_0", "--imatrix", sums, "-o", folder, "--force")
    assert "states no licence" in done.stderr and (folder / "README.md").read_text() == "Mine"
    assert sums.read_bytes() == imatrix("llama").read_bytes()
