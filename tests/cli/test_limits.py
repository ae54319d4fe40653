"""Files that claim too much are refused in little memory and little work."""

import gzip
import json
import os
import resource
import struct
import subprocess

import pytest
from tools import SHORT, assay, edit_json, refused

MIB = 1 << 20


def capped():
    """Processor time stands for the second that is allowed: a busy machine does not lengthen it."""
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (2, 2))


def refused_capped(words, *arguments):
    refused(words, *arguments, preexec_fn=capped, env={"OMP_NUM_THREADS": "1"})


def write(path, content, size=None):
    path.write_bytes(content)
    os.truncate(path, size or len(content))
    return path


def gguf_start(tensors, keys):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


def named(text):
    return struct.pack("<Q", len(text)) + text


GGUF = {
    "limits are 8192": (gguf_start(0, 8193), None),
    "and 262144": (gguf_start(1 << 60, 0), None),
    "truncated": (gguf_start(0, 1) + named(b"a") + struct.pack("<IIQ", 9, 6, 1 << 61), None),
    "nested type": (gguf_start(0, 1) + named(b"a") + struct.pack("<II", 9, 9) * 1000, None),
    "limit of 100 MiB": (
        gguf_start(0, 1) + named(b"a") + struct.pack("<IIQ", 9, 8, 1 << 26),
        1 << 33,
    ),
    "impossible shape": (
        gguf_start(1, 0) + named(b"a") + struct.pack("<I2QIQ", 2, 1 << 40, 1 << 40, 0, 0),
        None,
    ),
    "ends before tensor": (
        gguf_start(1, 0) + named(b"a") + struct.pack("<IQIQ", 1, 1 << 40, 0, 0),
        None,
    ),
}


@pytest.mark.parametrize("words", GGUF)
def test_gguf(tmp_path, words):
    refused_capped(words, "info", write(tmp_path / "file", *GGUF[words]))


JSON = {
    "nested deeper than the limit of 64": lambda: (b'{"a":' + b"[" * 100_000, None),
    "limit of 4194304 values": lambda: (b'{"a":[' + b"{}," * 30_000_000, None),
    "longer than the limit of 100.0 MiB": lambda: (b"{", 1 << 33),
}


@pytest.mark.parametrize("words", JSON)
def test_json(own_checkpoint, words):
    folder = own_checkpoint("qwen2")
    for name in ("tokenizer.json", "model.safetensors.index.json", "config.json"):
        path = write(folder / name, *JSON[words]())
        refused_capped(words, "info", folder)
    refused_capped(words, "report", path)


def test_safetensors(own_checkpoint):
    folder = own_checkpoint("qwen2")
    index = folder / "model.safetensors.index.json"
    edit_json(index, weight_map={str(n): str(n) for n in range(5000)})
    refused_capped("limit of 4096", "info", folder)
    for name in ("/etc/hostname", "a/../../b", ".."):
        edit_json(index, weight_map={"a": name})
        refused_capped("outside the folder", "info", folder)
    entry = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
    headers = {
        "overlap": json.dumps({"a": entry, "b": entry}).encode(),
        "is damaged": json.dumps({"a": entry | {"shape": [1 << 40, 1 << 40]}}).encode(),
        "nested deeper": b'{"a":' * 1000,
    }
    for words, header in headers.items():
        write(folder / "model.safetensors", named(header) + bytes(4))
        refused_capped(words, "info", folder)
    write(folder / "model.safetensors", struct.pack("<Q", 99 * MIB) + b"{")
    refused_capped("truncated", "info", folder)


@pytest.mark.parametrize("setting", ["vocab_size", "num_hidden_layers", "hidden_size", "head_dim"])
def test_a_configs_sizes(own_checkpoint, setting):
    folder = own_checkpoint("qwen2")
    edit_json(folder / "config.json", **{setting: 1 << 31})
    refused_capped("config.json", "info", folder)


def test_imatrix_and_logits(small, tmp_path):
    path = write(
        tmp_path / "file", struct.pack("<ii", 1, 1) + b"a" + struct.pack("<ii", 1, 2**31 - 1)
    )
    refused_capped("truncated", "imatrix", "--merge", path, "-o", tmp_path / "out")
    for words, sizes in {"damaged": (512, 1 << 31, 1), "truncated": (512, 300, 1 << 16)}.items():
        refused_capped(words, "kld", write(path, b"_logits_" + struct.pack("<3I", *sizes)), small())


def test_a_saved_run_cannot_unpack_without_bound(small, tmp_path):
    zeros = write(tmp_path / "zeros", b"", 2000 * MIB)
    frame = subprocess.run(["zstd", "-1c", zeros], capture_output=True, check=True).stdout
    run = b"assay-rn" + struct.pack("<I", 1) + frame + struct.pack("<Q", 12) + b"assay-rn"
    refused_capped("truncated or damaged", "kld", write(tmp_path / "run", run), small())
    refused_capped("limit of 256 MiB", "tokenize", small(), "--text", write(zeros, frame))


def test_texts(small, tmp_path):
    job = ("tokenize", small(), "--text")
    refused_capped("limit of 256", *job, write(tmp_path / "text", b"a", 1 << 33))
    refused_capped("limit of 256", *job, write(tmp_path / "text", gzip.compress(bytes(MIB)) * 2000))
    refused_capped("limit of 256", *job, "/dev/zero")
    refused_capped("nested deeper", *job, write(tmp_path / "text.jsonl", b"[" * 100))


def test_recipes_and_plans(small, tmp_path):
    path = tmp_path / "file"
    recipe = ("quantize", small(), "--dry-run", "--recipe")
    plan = ("run", "-o", tmp_path / "out", "--plan")
    for job in (recipe, plan):
        refused_capped("limit of 4.0 MiB", *job, write(path, b"a", 1 << 33))
    refused_capped("32768 rules", *recipe, write(path, b"a=Q8_0\n" * 40_000))
    refused_capped("1024 bytes", *recipe, write(path, b"(" * 100_000 + b"=Q8_0"))
    refused_capped("unknown type", *recipe, write(path, b" " * 4_000_000 + b"a"))
    refused_capped("1000 models", *plan, write(path, b"a\n" * 2_000_000))
    refused_capped("256 words", *plan, write(path, b"a " * 2_000_000))


def test_a_models_text_cannot_drive_the_terminal(small, tmp_path):
    evil = "\x1b]0;title\x07\x9b2J\r"
    model = tmp_path / f"{evil}.gguf"
    whole = small().read_bytes().replace(b"synth-tiny", b"\x1b[2J\xc2\x9b2J\r\x07")
    model.write_bytes(whole)
    assay(
        "edit", model, "--set", f"{evil}={evil}", "--set", f"general.license={evil}", "--in-place"
    )
    jobs = [
        ("info", model),
        ("info", model, "--json", "-"),
        ("generate", model, "-p", evil, "-n", 300, "--seed", 1, "--temperature", 9, "--ignore-eos"),
        ("kld", model, small(2), *SHORT),
        ("run", model, small(2), "-t", "Q8_0", *SHORT, "-o", tmp_path / "out"),
    ]
    for job in jobs:
        done = assay(*job)
        assert not set(done.stdout + done.stderr) & set("\x1b\x07\x9b\x08"), job
    model.write_bytes(
        whole.replace(b"output_norm", b"\x1b[2Jut_norm").replace(b"llama", b"\x1b[2Ja")
    )
    refused("\\x1b[2Ja", "ppl", model, *SHORT)
