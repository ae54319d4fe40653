"""Texts as people save them, and the protocols that cut them."""

import gzip
import json
import subprocess

import checkpoints
import pytest
import torch
from tools import GPT2, SAMPLE, assay, long, refused, result, shared

TEXT = "Un café 🙂\nat noon.\n\nThe end"


def zstd(data):
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


def lines(field):
    documents = (json.dumps({"id": 10**30, field: part}) for part in TEXT.split("\n\n"))
    return "\r\n\r\n".join(documents).encode()


FORMS = {
    "marked.txt": TEXT.encode("utf-8-sig"),
    "windows.txt": (TEXT + "\n").replace("\n", "\r\n").encode("utf-16"),
    "big-endian.txt": ("\ufeff" + TEXT).encode("utf-16-be"),
    "unmarked.txt": TEXT.encode("utf-16-le"),
    "two-members.txt.gz": gzip.compress(TEXT[:9].encode()) + gzip.compress(TEXT[9:].encode()),
    "two-frames.zst": (TEXT[:9].encode(), TEXT[9:].encode()),
    "plain.jsonl": lines("text"),
    "PACKED.JSONL.GZ": gzip.compress(b"\xef\xbb\xbf" + lines("text")),
    "packed.jsonl.zst": (lines("text"),),
}


@pytest.fixture
def tokens(converted, tmp_path):
    def of(name, content, *flags):
        frames = content if isinstance(content, tuple) else None
        (tmp_path / name).write_bytes(b"".join(map(zstd, frames)) if frames else content)
        return result("tokenize", converted("llama"), "--text", tmp_path / name, *flags)["tokens"]

    return of


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_tokens(tokens, name):
    assert tokens(name, FORMS[name]) == tokens("plain.txt", TEXT.encode())


def test_fields_and_raw_bytes(tokens, converted, tmp_path):
    plain, windows = tokens("plain.txt", TEXT.encode()), TEXT.replace("\n", "\r\n").encode()
    assert tokens("other", lines("content"), "--text-field", "content") == plain
    assert tokens("crlf", windows) == plain != tokens("crlf", windows, "--raw")
    assert "3 CRLF" in assay("tokenize", converted("llama"), "--text", tmp_path / "crlf").stderr
    assert tokens("marked", FORMS["marked.txt"], "--raw") != plain


def test_a_long_compressed_text(tokens):
    text = SAMPLE.read_bytes() * 9
    assert tokens("a.zst", (text,)) == tokens("a.gz", gzip.compress(text)) == tokens("a", text)


def test_damaged_texts(converted, tmp_path):
    for name, content, words in [
        ("a.gz", gzip.compress(TEXT.encode())[:-3], "gzip data is truncated"),
        ("a.zst", zstd(TEXT.encode())[:-3], "zstd data is truncated"),
        ("a.txt", TEXT.encode("utf-16")[:-1], "UTF-16LE, but is broken"),
        ("a.jsonl", lines("text") + b"\n{", "line 4 is not JSON"),
        ("a.jsonl", lines("body"), "line 1 has no string 'text'"),
    ]:
        (tmp_path / name).write_bytes(content)
        refused(words, "tokenize", converted("llama"), "--text", tmp_path / name)
    job = ("ppl", converted("llama"), "--text", "sample")
    refused("--stride takes a whole number from 1 to 512", *job, "--stride", 513)
    refused("--score cannot be half", *job, "--stride", 8, "--score", "half")


@torch.no_grad()
def strided(folder, text, context, stride):
    """Perplexity by Transformers' own loss, with every token but a window's first scored once."""
    model, total, count, reached = checkpoints.load(folder), 0.0, 0, 0
    ids = torch.tensor([result("tokenize", folder, "--text", text)["tokens"]])
    for start in range(0, ids.shape[1], stride):
        window = ids[:, start : start + context]
        labels = window.clone()
        labels[:, : max(reached - start, 1)] = -100
        if scored := int((labels != -100).sum()):
            total += model(window, labels=labels).loss.item() * scored
        count, reached = count + scored, start + window.shape[1]
    return torch.tensor(total / count, dtype=torch.float64).exp().item(), count


@pytest.mark.parametrize("context,stride", [(100, 100), (100, 37), (100, 99), (1000, 500)])
@pytest.mark.parametrize("case", ["gpt2", "llama3"])
def test_strides_match_transformers(checkpoint, tmp_path, case, context, stride):
    text = tmp_path / "text"
    text.write_text(SAMPLE.read_text()[:1500])
    flags = ("--text", text, "-c", context, "--stride", stride, "--kv", "f32")
    found = result("ppl", checkpoint(case), *flags)
    ppl, count = strided(checkpoint(case), text, context, stride)
    assert found["scored_tokens"] == count and found["ppl"] == pytest.approx(ppl, rel=1e-5)


@long
def test_gpt2_matches_transformers_protocol(real, tmp_path):
    text, (folder, _) = tmp_path / "text", real(GPT2)
    text.write_text(shared("data/wiki.test.raw").read_text()[:11000])
    found = result("ppl", folder, "--text", text, "-c", 1024, "--stride", 1024, "--score", "all")
    assert found["ppl"] == pytest.approx(strided(folder, text, 1024, 1024)[0], rel=1e-4)


def test_score_all_keeps_the_chunks(converted):
    job = ("kld", converted("llama"), "--kv", "q4_0", "--text", "sample", "-c", 66, "--chunks", 3)
    half, whole = (result(*job, "--score", part)["candidates"][0] for part in ("half", "all"))
    assert (half["scored_tokens"], whole["scored_tokens"]) == (3 * 32, 3 * 65)
    assert (half["by_position"][0]["first"], whole["by_position"][0]["first"]) == (33, 0)
