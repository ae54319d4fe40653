"""A run's folder: what may be replaced in it, what it gathers, and what it tells the public."""

import json
import random
import re
import shutil
import subprocess

import huggingface_hub
import pytest
from tools import SAMPLE, SHORT, SIMULATED, assay, contents, edit_json, refused, result

FAST = (*SHORT, "--effort", "fast")


def only(folder, ending):
    (path,) = folder.glob(f"*{ending}")
    return path


def card(folder):
    return (folder / "README.md").read_text().replace("\\", "")


def summed(folder):
    """The names in SHA256SUMS, all of whose sums must be true."""
    done = subprocess.run(
        ["sha256sum", "-c", "SHA256SUMS"], cwd=folder, capture_output=True, text=True, check=True
    )
    return {line.removesuffix(": OK") for line in done.stdout.splitlines()}


def listed_types(folder):
    """Every GGUF file is in the sums, the card and the report."""
    names = {path.name for path in folder.glob("*.gguf")}
    report = json.loads((folder / "report.json").read_text())
    assert {name for name in summed(folder) if name.endswith(".gguf")} == names
    for file in report["files"]:
        assert f"| {file['name']} |" in card(folder)
        assert file["bytes"] == sum((folder / p["name"]).stat().st_size for p in file["parts"][:-1])
        assert all(
            f"{p['sha256']}  {p['name']}" in (folder / "SHA256SUMS").read_text()
            for p in file["parts"]
        )
    return [file["type"] for file in report["files"]]


@pytest.mark.parametrize(
    "ending", ["Q4_0.gguf", "Q4_0.recipe", "imatrix.gguf", "report.json", "report.md", "SHA256SUMS"]
)
def test_what_the_user_changed_is_not_replaced(small, tmp_path, ending):
    job = ("run", small(), *SHORT, "-t", "Q4_0", "--calib-chunks", 2, "-o", tmp_path)
    assay(*job)
    path = only(tmp_path, ending)
    path.write_bytes(path.read_bytes() + b"\n")
    before = contents(tmp_path), path.read_bytes()
    refused(f"{path} is not as assay wrote it", *job, "--seed", 2)
    assert (contents(tmp_path), path.read_bytes()) == before
    assay(*job, "--seed", 2, "--force")
    assert path.read_bytes() != before[1] and listed_types(tmp_path) == ["Q4_0"]


def test_a_name_that_was_once_used_gives_no_right_to_it(small, tmp_path):
    job = ("run", small(), *FAST, "-t", "Q8_0", "-o", tmp_path)
    assay(*job)
    path = only(tmp_path, "Q8_0.gguf")
    shutil.copy(small(2), path)
    refused("is not as assay wrote it", *job)
    assert "has changed since it was made" in assay(*job[:-3], "Q4_0", *job[-2:]).stderr
    assert path.read_bytes() == small(2).read_bytes() and path.name not in summed(tmp_path)


def test_a_changed_recipe_leaves_its_file_made(small, tmp_path):
    job = ("run", small(), *FAST, "-t", "Q8_0", "-o", tmp_path)
    assay(*job)
    only(tmp_path, ".recipe").write_text("Q4_0\n")
    assert "already made and measured" in assay(*job).stderr
    assert only(tmp_path, ".recipe").read_text() == "Q4_0\n" and listed_types(tmp_path) == ["Q8_0"]


@pytest.mark.parametrize("split", [(), ("--split-max-tensors", 8)])
def test_an_edit_keeps_the_folder_true_and_is_kept(small, tmp_path, split):
    job = ("run", small(), *FAST, *split, "-t", "Q8_0,Q4_0", "-o", tmp_path)
    assay(*job)
    changes = ("--set", "general.license=apache-2.0", "--set", f"general.description={'x' * 99}")
    assay("edit", *tmp_path.glob("*.gguf"), *changes, "--in-place")
    assert listed_types(tmp_path) == ["Q8_0", "Q4_0"]
    assert huggingface_hub.ModelCard.load(tmp_path / "README.md").data.license == "apache-2.0"
    edited = contents(tmp_path)
    assert assay(*job).stderr.count("already made and measured") == 2
    refused("is not as assay wrote it", *job, "--set", "general.author=Me")
    assert contents(tmp_path) == edited


def test_an_edit_that_changes_the_model_spoils_its_figures(small, tmp_path):
    job = ("run", small(), *FAST, "-t", "Q8_0", "-o", tmp_path)
    before = result(*job)["files"][0]["kld_mean"]
    with (tmp_path / "SHA256SUMS").open("a") as sums:
        sums.write(subprocess.check_output(["sha256sum", small()], text=True))
    assay("edit", only(tmp_path, ".gguf"), "--set", "llama.rope.freq_base=10", "--in-place")
    assert "edited after it was measured" in card(tmp_path) and str(small()) in summed(tmp_path)
    (tmp_path / "SHA256SUMS").unlink()
    assert result(*job)["files"][0]["kld_mean"] > 10 * before
    assert "edited after" not in card(tmp_path)


@pytest.mark.parametrize("device", ["cpu", "cpu,cpu"])
def test_a_folder_gathers_its_models_files(small, tmp_path, device):
    job = ("run", small(), "--device", device, "--text", "sample", "-c", 64, "-o", tmp_path)
    assay(*job, "-t", "Q8_0,Q4_0", "--chunks", 2, "--calib-chunks", 2, "--max-kld", 0.01, status=1)
    found = result(*job, "-t", "Q5_0", "--chunks", 3, "--effort", "fast")
    assert [file["type"] for file in found["files"]] == ["Q5_0"]
    assert listed_types(tmp_path) == ["Q5_0", "Q4_0", "Q8_0"]
    for file in json.loads((tmp_path / "report.json").read_text())["files"]:
        alone = result("kld", small(), tmp_path / file["path"], *SHORT)["candidates"][0]
        assert file["chunks"] == alone["chunks"]
    assert re.findall(r"(Q\w+).gguf: It failed the publisher's gate", card(tmp_path)) == ["Q4_0"]


def test_any_series_of_runs_leaves_the_folder_true(small, tmp_path):
    chance, present = random.Random(1), set()
    for _ in range(10):
        types = chance.sample(["Q8_0", "Q5_0", "Q4_0", "F16"], chance.randint(1, 2))
        extra = chance.choice([(), ("--split-max-tensors", 8), ("--kv", "f32"), ("--force",)])
        assay("run", small(), *FAST, "-t", ",".join(types), *extra, "-o", tmp_path)
        present |= set(types)
        assert sorted(listed_types(tmp_path)) == sorted(present)


def test_a_replacement_is_announced_with_its_cause(small, tmp_path):
    job = ("run", small(), *SHORT, "-t", "Q4_0", "-o", tmp_path)
    assay(*job, "--effort", "fast")
    assert "replaced, since the effort is not the same" in assay(*job, "--calib-chunks", 2).stderr


def test_another_model_is_refused(small, tmp_path):
    assay("run", small(1), *FAST, "-t", "Q8_0,Q4_0", "-o", tmp_path)
    before = contents(tmp_path)
    for mix in ("Q8_0", "Q5_0"):
        refused("of another model", "run", small(2), *FAST, "-t", mix, "-o", tmp_path)
    assert contents(tmp_path) == before
    forced = assay("run", small(2), *FAST, "-t", "Q8_0", "-o", tmp_path, "--force")
    other = only(tmp_path, "Q4_0.gguf")
    assert f"{other} is of another model" in forced.stderr and other.name not in card(tmp_path)
    refused("exists; --force", "run", small(2), *FAST, "-t", "Q4_0", "-o", tmp_path)
    assert other.read_bytes() == before[other.name]


def test_two_jobs_cannot_share_a_folder_through_a_link(small, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "b").symlink_to("a")
    (tmp_path / "plan").write_text(f"{small(1)} -o a/new\n{small(2)} -o b/new\n")
    refused("would share the folder", "run", "--plan", tmp_path / "plan", "-o", tmp_path)


@pytest.mark.parametrize("relative", [False, True])
def test_nothing_that_is_published_names_a_local_folder(small, tmp_path, relative):
    private = tmp_path / "top secret" / "acme"
    private.mkdir(parents=True)
    for name, source in (("m.gguf", small()), ("test.txt", SAMPLE), ("calib.txt", SAMPLE)):
        shutil.copy(source, private / name)
    (private / "broken.gguf").write_bytes(small(2).read_bytes()[:-9])
    at = private.relative_to(tmp_path) if relative else private
    texts = (
        "--text",
        at / "test.txt",
        "--calib",
        at / "calib.txt",
        "--calib-chunks",
        2,
        *SHORT[2:],
    )
    models = (at / "m.gguf", at / "broken.gguf", at / "absent" / "lost.gguf")
    faulty = {"program": SIMULATED, "env": {"ASSAY_FAULT": "mask"}, "cwd": tmp_path, "status": 2}
    job = ("run", *models, *texts, "-t", "Q4_0", "-o", at / "out")
    assay(*job, cwd=tmp_path, status=2)
    found = result(*job, **faulty)
    assert found["files"][0]["path"].startswith(f"{at}/out/m/")
    published = [p for p in (private / "out").rglob("*") if p.is_file() and ".assay" not in p.parts]
    assert {"summary.md", "report.html", "README.md", "imatrix.gguf"} <= {p.name for p in published}
    words = (b"secret", b"acme", tmp_path.name.encode())
    assert [p.name for p in published if any(word in p.read_bytes() for word in words)] == []
    summary = json.loads((private / "out" / "summary.json").read_text())
    assert (private / "out" / summary["files"][0]["path"]).exists()
    assert "lost.gguf: no such file" in summary["failures"][-1]["error"]
    assert "Measuring it failed: the GPU disagrees" in card(private / "out" / "m")


def test_the_licence_travels_with_its_link(own_checkpoint, small, tmp_path):
    folder = own_checkpoint("llama")
    (folder / "README.md").write_text("---\nlicense: [other, mit]\nlicense_link: LICENSE.md\n---\n")
    (folder / "LICENSE.md").write_text("terms")
    assay("run", folder, *FAST, "-t", "Q8_0", "-o", tmp_path / "a")
    front = huggingface_hub.ModelCard.load(tmp_path / "a" / "README.md").data
    assert (front.license, front.license_link) == (["other", "mit"], "LICENSE.md")
    assert (tmp_path / "a" / "LICENSE.md").read_text() == "terms"
    link = ("--set", "general.license.link=LICENSE")
    assay("run", small(), *FAST, *link, "-t", "Q8_0", "-o", tmp_path / "b")
    assert "license_link" not in card(tmp_path / "b")


def test_the_card_has_what_a_downloader_must_know(
    own_checkpoint, small, imatrix, converted, tmp_path
):
    windowed = own_checkpoint("llama")
    edit_json(windowed / "config.json", model_type="mistral", architectures=None, sliding_window=8)
    assay("convert", windowed, "-o", tmp_path / "windowed.gguf")
    few, other = ("--calib-chunks", 2), "tokenizer.ggml.add_bos_token"
    flipped = f"{other}={not result('info', small())['metadata'][other]}".lower()
    jobs = {
        "sliding window": (tmp_path / "windowed.gguf", "--effort", "fast"),
        "LoRA": (small(), "--effort", "best", *few),
        "flatters": (small(), "--calib", SAMPLE, *few),
        "the name of the test text": (converted("llama"), "--imatrix", imatrix("llama")),
        other: (small(), "--effort", "fast", "--set", flipped),
    }
    assay("run", small(), *few, *SHORT, "-t", "Q4_0", "-o", tmp_path / "plain")
    assert "Before you use" not in card(tmp_path / "plain")
    for words, job in jobs.items():
        assay("run", *job, *SHORT, "-t", "Q4_0", "-o", tmp_path / words)
        assert words in card(tmp_path / words).split("## Before you use them")[1].split("##")[0]


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_the_watchdog_names_a_kernel_that_crashes_or_hangs(small, tmp_path, fault):
    job = ("run", small(), *SHORT, "--chunks", 1, "-t", "Q8_0", "--timeout", 0.5, "-o", tmp_path)
    found = result(*job, program=SIMULATED, env={"ASSAY_FAULT": f"{fault},layer=1"}, status=1)
    (finding,) = found["failures"][0]["check_result"]["findings"]
    assert (finding["cause"], finding["layer"], finding["op"]) == (fault, 1, "attention")
    assert "layer 1, attention" in card(tmp_path) and len(summed(tmp_path)) == 2
    assert result(*job, program=SIMULATED)["files"][0]["check"] == "pass"


@pytest.mark.parametrize("fault", ["mask", "crash,layer=1", "hang,layer=1"])
def test_a_gpu_that_fails_its_check_calibrates_nothing(small, tmp_path, fault):
    job = ("run", small(), *SHORT, "--calib-chunks", 2, "--timeout", 0.5, "-t", "Q4_0", "-o")
    found = result(*job, tmp_path / "a", program=SIMULATED, env={"ASSAY_FAULT": fault}, status=1)
    (failure,) = found["failures"]
    assert failure["check_result"]["findings"][0]["op"] == "attention"
    assert "may not calibrate" in (tmp_path / "a" / "report.md").read_text()
    assert not list((tmp_path / "a").glob("*.gguf"))
    shutil.rmtree(tmp_path / "a" / "evidence", ignore_errors=True)
    for name in "ab":
        assay(*job, tmp_path / name, "--timeout", 0, program=SIMULATED)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_the_card_keeps_what_earlier_runs_said(small, tmp_path):
    text, calibration = (shutil.copy(SAMPLE, tmp_path / name) for name in ("test", "calibration"))
    job = ("run", small(), "--text", text, *SHORT[2:], "-o", tmp_path / "out")
    first = ("--calib", calibration, "--calib-chunks", 2)
    assay(*job, "-t", "Q4_0", *first, "--max-kld", 1e-9, status=1)
    assay(*job, "-t", "Q4_0", *first)
    notes = assay(*job, "-t", "Q8_0", "--chunks", 2, "--remove", "general.license").stderr
    assert "differ in general.license" in notes
    for words in ('license: "mit"', "flatters", "failed the publisher's gate"):
        assert words in card(tmp_path / "out")


def test_an_edit_keeps_the_card_true_when_files_have_moved(small, tmp_path):
    out = tmp_path / "out"
    assay("run", small(), *FAST, "-t", "Q4_0,Q8_0", "-o", out)
    linked, gone = only(out, "Q8_0.gguf"), only(out, "Q4_0.gguf")
    linked.symlink_to(linked.rename(tmp_path / "larger-disk.gguf"))
    row = next(line for line in card(out).splitlines() if gone.name in line)
    gone.rename(tmp_path / "uploaded")
    for base in (10001, 10002):
        assay("edit", linked, "--set", f"llama.rope.freq_base={base}", "--in-place")
    assert row in card(out) and f"\n{linked.name}: Keys that can change" in card(out)
    (tmp_path / "uploaded").rename(gone)
    assert linked.is_symlink() and linked.name in summed(out)


def test_the_result_cannot_take_the_place_of_a_file(small, tmp_path):
    job = ("run", small(), *FAST, "-t", "Q8_0", "-o", tmp_path, "--force", "--json")
    assay(*job, tmp_path / "mine.json")
    for path in (tmp_path / "report.json", only(tmp_path, ".gguf")):
        refused("run's own files", *job, path)


def test_a_given_imatrix_in_the_folder_stays_in_the_sums(converted, imatrix, tmp_path):
    own = shutil.copy(imatrix("llama"), tmp_path / "imatrix.gguf")
    job = ("run", converted("llama"), *SHORT, "-o", tmp_path)
    assay(*job, "-t", "Q4_0", "--imatrix", own)
    assay(*job, "-t", "Q8_0")
    assert "imatrix.gguf" in summed(tmp_path)
    refused("imatrix.gguf", *job, "-t", "Q5_0")


def test_a_path_in_the_originals_addresses_is_not_published(small, tmp_path):
    hub = "https://huggingface.co/"
    keys = (
        f"general.source.repo_url={hub}/home/secret/base",
        "general.base_model.0.repo_url=/home/secret/base",
        f"general.base_model.1.repo_url={hub}Birds/Heron",
    )
    assay("edit", small(), *(word for key in keys for word in ("--set", key)), "-o", tmp_path / "m")
    notes = assay("run", tmp_path / "m", *FAST, "-t", "Q8_0", "-o", tmp_path / "out").stderr
    assert "general.source.repo_url has a local path" in notes
    content = only(tmp_path / "out", ".gguf").read_bytes() + card(tmp_path / "out").encode()
    assert b"/home/secret" not in content and b"Birds/Heron" in content
