"""Bad input gets one line and exit 2, and costs nothing."""

import os
import random
import resource
import shutil
import subprocess

import pytest
from tools import ASSAY, SHORT, assay, edit_json, refused


@pytest.fixture
def model(converted, tmp_path):
    return shutil.copy(converted("llama"), tmp_path / "model.gguf")


def test_missing_cut_and_foreign_shards(own_checkpoint, tmp_path):
    folder, out = own_checkpoint("qwen2"), tmp_path / "out"
    shard = max(folder.glob("*.safetensors"))
    job = ("run", folder, "-t", "Q8_0", *SHORT, "-o", out)
    shard.write_bytes(shard.read_bytes()[:-1])
    refused(f"{shard.name}: the file is truncated", *job)
    shard.write_text("version https://git-lfs.github.com/spec/v1\n")
    refused("Git LFS pointer", *job)
    shard.unlink()
    refused(f"{shard.name} is missing", *job)
    edit_json(folder / "model.safetensors.index.json", weight_map={"a": "../elsewhere"})
    refused("outside the folder", *job)
    assert not out.exists()


def test_cut_and_foreign_files(model):
    whole = model.read_bytes()
    for size in (10, 100, 5000, len(whole) // 2, len(whole) - 1):
        model.write_bytes(whole[:size])
        refused("truncated", "ppl", model, *SHORT)
    for content in (b"", b"<html>", b"GGML" + whole[4:]):
        model.write_bytes(content)
        refused("not a GGUF file", "info", model)
    model.write_bytes(whole.replace(b"llama", b"mamba"))
    refused("the family 'mamba' is not supported", "ppl", model, *SHORT)
    refused("no such file", "info", model.with_name("absent.gguf"))


def test_damaged_headers_never_crash(model):
    whole, chance = model.read_bytes(), random.Random(11)
    table = whole.index(b"token_embd.weight")
    for _ in range(150):
        damaged = bytearray(whole)
        for _ in range(2):
            place = chance.choice([chance.randrange(900), table + chance.randrange(-400, 1200)])
            damaged[place] = chance.choice([0, 1, 127, 255, chance.randrange(256)])
        model.write_bytes(damaged)
        command = [ASSAY, "ppl", model, "--text", "sample", "-c", "8", "--chunks", "1"]
        done = subprocess.run([*command, "--device", "cpu"], capture_output=True, check=False)
        assert done.returncode in (0, 1, 2), done.stderr
        assert done.returncode == 0 or done.stderr.splitlines()[-1].startswith(b"assay: ")


def test_text_too_short(model, tmp_path):
    for content in ("", "a few words"):
        (tmp_path / "text").write_text(content)
        refused("too short", "run", model, "--text", tmp_path / "text", "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_input_is_never_the_output(model, own_checkpoint, tmp_path):
    before, folder, text = model.read_bytes(), own_checkpoint("qwen2"), tmp_path / "text"
    os.link(model, tmp_path / "hard")
    os.symlink(model, tmp_path / "soft")
    for out in (model, tmp_path / "hard", tmp_path / "soft"):
        refused("also an input", "quantize", model, "-t", "Q8_0", "-o", out, "--force")
    refused("also an input", "ppl", model, *SHORT, "--json", model, "--force")
    refused("also an input", "convert", folder, "-o", folder / "config.json", "--force")
    text.write_text("mine")
    refused("the same file", "tokenize", model, "--text", text, "--json", text, "--force")
    assert model.read_bytes() == before and text.read_text() == "mine"


def test_replacing_needs_force(model, tmp_path):
    out = tmp_path / "out.gguf"
    out.write_text("mine")
    refused("--force", "quantize", model, "-t", "Q8_0", "-o", out)
    refused("--force", "ppl", model, *SHORT, "--json", out)
    assert out.read_text() == "mine"
    assay("quantize", model, "-t", "Q8_0", "-o", out, "--force")
    assert out.read_bytes()[:4] == b"GGUF"


def test_a_failed_write_leaves_the_old_file(model, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    out = tmp_path / "out.gguf"
    out.write_text("mine")
    job = ("quantize", model, "-t", "Q8_0", "-o", out, "--force")
    refused("File too large", *job, status=3, preexec_fn=limit)
    assert out.read_text() == "mine" and set(tmp_path.iterdir()) == {model, out}


@pytest.mark.parametrize(
    "words,flags",
    [
        ("no flag --chunk;", ["--chunk", "1"]),
        ("--chunks takes a whole number", ["--chunks", "-1"]),
        ("--ctx takes a whole number", ["-c", "1e3"]),
        ("--threads needs a value", ["--threads"]),
        ("unknown cache type 'q9'", ["--kv", "q9"]),
        ("at most 1 cache", ["--kv", "f16,f32"]),
        ("unknown device 'tpu'", ["--device", "tpu"]),
        ("too many arguments", ["another.gguf"]),
        ("no such text file", ["--text", "wikitext3"]),
        ("\\x1b[2J", ["--text", "\x1b[2J"]),
    ],
)
def test_bad_usage(model, words, flags):
    refused(words, "ppl", model, *(SHORT[2:] if "--text" in flags else SHORT), *flags)


def test_requests_that_the_model_cannot_honour(model, converted):
    refused("vocabulary differs", "kld", model, converted("qwen2"), *SHORT)
    refused("at most 1024 tokens", "ppl", converted("gpt2"), "--text", "sample", "-c", 1025)
    refused("unknown type 'Q9'", "quantize", model, "-t", "Q9")
    refused("convert writes F32", "convert", model, "-t", "Q8_0")


def test_no_gpu_is_the_machines_failure(model):
    refused("GPU", "check", model, *SHORT, status=3)
    refused("with --llama-cpp BINDIR, needs none", "check", model, *SHORT, status=3)
    refused("GPU", "ppl", model, *SHORT, "--device", "cuda", status=3)
    refused("cannot be cpu", "check", model, *SHORT, "--device", "cpu")
