"""What earlier versions wrote still opens. The files in stored/ must never be made again."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from tools import SHORT, SIMULATED, assay, edit_json, refused, result

STORED = Path(__file__).parent / "stored"


def test_a_run_of_version_1():
    base = result("kld", STORED / "v1.run", STORED / "v1.run")["base"]
    assert base["ppl"] == pytest.approx(20991.67250754133, rel=1e-9)
    assert base["remade_gap"] == 0


def test_an_operation_of_version_2(tmp_path):
    job = ("selftest", "--replay", STORED / "v2.op")
    assert result(*job, program=SIMULATED)["passed"] == 1
    assert result(*job, program=SIMULATED, env={"ASSAY_FAULT": "window"}, status=1)["failed"] == 1

    content = bytearray((STORED / "v2.op").read_bytes())
    content[8] = 1
    (tmp_path / "v1.op").write_bytes(content)
    refused(
        "version 1, but this assay reads version 2", *job[:2], tmp_path / "v1.op", program=SIMULATED
    )


@pytest.mark.parametrize(
    ("command", "figures"),
    [
        ("ppl", ["133588.3161", "114160.2002"]),
        ("check", ["118735.6423", "1.59e-06"]),
        ("run", ["0.083903", "0.083966"]),
        ("kld", ["0.083903", "0.104550", "0.259729"]),  # of two shards, as a whole run gave them
    ],
)
def test_a_result_of_schema_1(tmp_path, command, figures):
    reports = [tmp_path / "report.md", tmp_path / "report.html"]
    assay("report", *STORED.glob(f"v1-{command}*.json"), "-o", reports[0], "-o", reports[1])
    assert [f for report in reports for f in figures if f not in report.read_text()] == []


def test_a_later_schema_is_refused(tmp_path):
    later = shutil.copy(STORED / "v1-ppl.json", tmp_path / "later.json")
    edit_json(later, schema=json.loads(later.read_text())["schema"] + 1)
    refused("its schema is 2, but this assay reads schema 1", "report", later)


@pytest.fixture
def folder(tmp_path):
    """A model and, in out/, its calibrated Q8_0 and Q4_0 as version 0.1.0 left them."""
    subprocess.run(["tar", "-xf", STORED / "v1-folder.tar.xz", "-C", tmp_path], check=True)
    return tmp_path


def test_a_folder_of_the_first_release_is_taken_over(folder):
    out = folder / "out"
    (out / "report.md").write_text("my notes")
    old = {path: path.read_bytes() for path in out.glob("*Q8_0.*")}
    assay("run", folder / "model.gguf", *SHORT, "-t", "Q4_0,Q5_0", "-o", out)
    assert {path: path.read_bytes() for path in old} == old
    for name in ("README.md", "SHA256SUMS", "report.md", "Modelfile"):
        listed = (out / name).read_text().replace("\\", "")
        assert [mix for mix in ("Q8_0", "Q4_0", "Q5_0") if f"{mix}.gguf" not in listed] == []
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=out, check=True)
    assert (out / ".assay" / "report.md.kept").read_text() == "my notes"


def test_what_was_changed_in_such_a_folder_stays(folder, small):
    out, job = folder / "out", (*SHORT, "-t", "Q4_0", "-o", folder / "out")
    (path,) = out.glob("*Q4_0.gguf")
    (out / "README.md").write_text("mine")
    assert "of another model" in assay("run", small(2, layers=1), *job, status=2).stderr
    assay("edit", path, "--set", "general.author=Me", "--in-place")
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=out, check=True)
    refused("is not as assay wrote it", "run", folder / "model.gguf", *job)
    assay("run", folder / "model.gguf", *SHORT, "-t", "Q8_0", "-o", out)
    assert (out / "README.md").read_text() == "mine"
    assert result("info", path)["metadata"]["general.author"] == "Me"


def test_a_run_of_the_first_release_still_finds_a_broken_tokenizer(folder):
    words = 'It was 12345678 or 1234567 words, and she said: "they\'RE at the end".\n\n'
    text = (words + "  Then  the others went there.\n") * 4
    job, there = ("kld", STORED / "v1-file.run"), {"cwd": folder}
    (folder / "merges.json").write_text('{"tokenizer.ggml.merges": ["t h"]}')
    assay("edit", "model.gguf", "--metadata", "merges.json", "-o", "merges.gguf", **there)
    adds = result("info", folder / "model.gguf")["metadata"]["tokenizer.ggml.add_bos_token"]
    flipped = f"tokenizer.ggml.add_bos_token={not adds}".lower()
    assay("edit", "model.gguf", "--set", flipped, "-o", "bos.gguf", **there)
    refused("tokenizes the text otherwise", *job, "bos.gguf", **there)
    (folder / "words.txt").write_text(text)
    refused("tokenizes the text otherwise", *job, "merges.gguf", **there)
    for content in (text, text.replace("she", "he")):
        (folder / "words.txt").write_text(content)
        assert result(*job, "model.gguf", **there)["candidates"][0]["kld_mean"] < 1e-6
