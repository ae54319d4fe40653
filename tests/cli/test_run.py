"""The main job."""

import html.parser
import json
import shutil

import pytest
from tools import SAMPLE, SHORT, SMOLLM, assay, llama_ppl, result


def test_files_and_reports(checkpoint, tmp_path):
    job = ("run", checkpoint("llama"), "-t", "Q8_0,mxfp4,IQ4_NL", "--kv", "f16,int8", *SHORT)
    done = assay(*job, "-o", tmp_path / "out")
    assert "was not run: no GPU" in done.stdout
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["schema"] == 1 and report["settings"]["chunks"] == 3
    assert [(file["type"], file["kv"]) for file in report["files"]] == [
        (mix, kv) for mix in ("Q8_0", "MXFP4", "IQ4_NL") for kv in ("f16", "q8_0")
    ]
    for file in report["files"]:
        assert file["name"] == f"Tiny-llama-1.4M-{file['type']}.gguf"
        path = tmp_path / "out" / file["path"]
        assert file["bytes"] == path.stat().st_size
        assert file["check"] == "not-run" and "no GPU" in file["check_reason"]
        alone = result("kld", checkpoint("llama"), path, "--kv", file["kv"], *SHORT)
        assert alone["candidates"][0]["chunks"] == file["chunks"]
        flags = ("--kv", file["kv"], "--activations", "llama-cpu", *SHORT)
        rounded = result("kld", checkpoint("llama"), path, *flags)["candidates"][0]
        assert rounded["chunks"] == file["llama"]["chunks"] != file["chunks"]
        for name in ("report.md", "report.html"):
            text = (tmp_path / "out" / name).read_text()
            assert f"{file['kld_mean']:.6f}" in text and f"{rounded['kld_mean']:.6f}" in text
    q8_0, _, mxfp4, _, iq4_nl, _ = (file["kld_mean"] for file in report["files"])
    assert 0 < 10 * q8_0 < iq4_nl < mxfp4

    assay(*job, "-o", tmp_path / "out", "--force", "--threads", 1)
    assert json.loads((tmp_path / "out/report.json").read_text())["files"] == report["files"]


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_names_stay_text(checkpoint, tmp_path):
    name = "<img src=x>|[a](b)*\x1b[31m"
    folder = shutil.copytree(checkpoint("llama"), tmp_path / name)
    done = assay("run", folder, "-t", "Q8_0", *SHORT, "-o", tmp_path / "out")
    assert "\x1b" not in done.stdout + done.stderr
    page = Page(tmp_path / "out/report.html")
    assert "img" not in page.tags and "<img src=x>|[a](b)*" in page.text
    assert r"&lt;img src=x&gt;\|\[a\](b)\*" in (tmp_path / "out/report.md").read_text()


def test_the_main_job_on_a_real_model(real, tmp_path):
    real(SMOLLM)
    text = ("--text", "sample", "-c", 256, "--chunks", 1, "--kv", "f32")
    types = ("-t", "Q8_0,MXFP4,IQ4_NL", "--calib-chunks", 1)
    report = result("run", f"hf:{SMOLLM}", *types, *text, "-o", tmp_path)
    assert report["files"][0]["name"] == "SmolLM2-135M-Instruct-Q8_0.gguf"
    assert 0 < report["files"][0]["kld_mean"] < 0.003
    for file in report["files"]:
        assert llama_ppl(file["path"], SAMPLE, 256, 1) == pytest.approx(file["ppl"], rel=0.02)
    shutil.rmtree(tmp_path)


def test_synth_is_seeded(tmp_path):
    files = []
    for index, (seed, threads) in enumerate([(1, 1), (1, 3), (2, 1)]):
        assay("synth", "--seed", seed, "--threads", threads, "-o", tmp_path / f"{index}.gguf")
        files.append((tmp_path / f"{index}.gguf").read_bytes())
    assert files[0] == files[1] != files[2]
    planned = result("synth", "--shape", "llama3-8b", "-t", "F16", "--dry-run")
    assert sum(t["bytes"] // (2 if t["type"] == "F16" else 4) for t in planned["tensors"]) == (
        8_030_261_248
    )


def test_rounded_activations_are_measured_on_a_sample_of_a_long_text(tmp_path):
    model, text, out = tmp_path / "model.gguf", tmp_path / "text", tmp_path / "out"
    assay("synth", "--layers", 1, "--width", 64, "--ffn", 64, "--vocab", 300, "-o", model)
    text.write_text(SAMPLE.read_text() * 8)
    flags = ("--text", text, "-c", 128, "--chunks", 600, "--activations", "llama-cuda")
    found = result("run", model, "-t", "Q8_0,Q4_0", "--effort", "fast", *flags, "-o", out)
    for file in found["files"]:
        (whole,) = result("kld", model, file["path"], *flags)["candidates"]
        assert file["llama"]["chunks"] == whole["chunks"][:512] and len(file["chunks"]) == 600
        exact, rounded = (
            sum(chunk["kld_mean"] for chunk in each["chunks"][:512]) for each in (file, whole)
        )
        estimate = file["llama"]["whole_text_kld"]
        assert estimate == pytest.approx(file["kld_mean"] * rounded / exact)
        assert estimate == pytest.approx(whole["kld_mean"], rel=0.01)
        assert f"{estimate:.6f}" in (out / "report.md").read_text()
    assert "estimated from the first 512 chunks" in (out / "README.md").read_text()
