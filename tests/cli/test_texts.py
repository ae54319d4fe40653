"""Texts as people save them, and the protocols that cut them."""

import bz2
import gzip
import io
import json
import lzma
import random
import shlex
import subprocess
import tarfile
import zipfile

import checkpoints
import pytest
import tokenizers
import torch
from tools import ASSAY, GPT2, SAMPLE, assay, long, refused, result, shared

TEXT = "Un café 🙂\nat noon.\n\nThe end"
PLAIN = TEXT.encode()


def zstd(data):
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


def zipped(files):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return out.getvalue()


def tarred(files):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return out.getvalue()


def records(field):
    return [{"id": 10**30, field: part} for part in TEXT.split("\n\n")]


def lines(field):
    return "\r\n\r\n".join(map(json.dumps, records(field))).encode()


ARRAY = json.dumps(records("text"), indent=1, ensure_ascii=False)
FORMS = {
    "marked.txt": TEXT.encode("utf-8-sig"),
    "windows.txt": (TEXT + "\n").replace("\n", "\r\n").encode("utf-16"),
    "big-endian.txt": ("\ufeff" + TEXT).encode("utf-16-be"),
    "two-members.txt.gz": gzip.compress(PLAIN[:7]) + gzip.compress(PLAIN[7:]) + gzip.compress(b""),
    "old-mac.txt": (PLAIN + b"\n").replace(b"\n", b"\r"),
    "old-mac.jsonl": lines("text").replace(b"\n", b""),
    "padded.gz": gzip.compress(PLAIN) + bytes(999),
    "two-frames.zst": (PLAIN[:7], PLAIN[7:]),
    "two-streams.xz": lzma.compress(PLAIN[:7]) + lzma.compress(PLAIN[7:]),
    "two-streams.bz2": bz2.compress(PLAIN[:7]) + bz2.compress(PLAIN[7:]),
    "old.lzma": lzma.compress(PLAIN, lzma.FORMAT_ALONE),
    "misnamed.txt": zipped({"a.txt": TEXT.encode("utf-16")}),
    "from-a-mac.zip": zipped(
        {"d/": b"", "d/.DS_Store": b"\0", "d/a.txt": PLAIN, "__MACOSX/d/._a.txt": b"\0"}
    ),
    "prose.json.zip": zipped({"a.txt": PLAIN}),
    "a.tar.gz": gzip.compress(tarred({"./a.txt": PLAIN})),
    "plain.jsonl": lines("text"),
    "lines.json": lines("text"),
    "array.json": ("\n " + ARRAY).encode(),
    "array-of-windows.json": ARRAY.replace("\n", "\r\n").encode("utf-16"),
    "one-record.json": json.dumps({"text": TEXT}, indent=2).encode(),
    "PACKED.JSONL.GZ": gzip.compress(b"\xef\xbb\xbf" + lines("text")),
    "packed.jsonl.zst": (lines("text"),),
    "packed.json.xz": lzma.compress(ARRAY.encode()),
    "packed.ndjson.bz2": bz2.compress(lines("text")),
    "records.zip": zipped({"données.json": lines("text")}),
    "unnamed.json.zip": zipped({"-": lines("text")}),
    "twice.gz.xz": lzma.compress(gzip.compress(PLAIN)),
    "records.tar": tarred({"c4/part.json.gz": gzip.compress(lines("text"))}),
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
    assert tokens("strays", b"a\0\xe9", "--raw") == tokens("mended", "a\0\ufffd".encode(), "--raw")
    assert tokens("bar", b"1%\r2%\nend") == tokens("bar", b"1%\r2%\nend", "--raw")
    assert tokens("empty.gz", gzip.compress(b"")) == tokens("empty", b"")


def test_a_long_compressed_text(tokens):
    text = SAMPLE.read_bytes() * 9
    assert tokens("a.zst", (text,)) == tokens("a.gz", gzip.compress(text)) == tokens("a", text)


@pytest.mark.parametrize(
    "encoding,text",
    [
        ("CP1252", "Le café, à côté de l’hôtel."),
        ("cp932", "日本語の文章"),
        ("CP1258", "ends in a"),  # whose last letter iconv holds back for an accent
        ("UTF-16LE", TEXT),
        ("UTF-16", TEXT),
        ("UTF-32", TEXT),
    ],
)
def test_encodings(tokens, encoding, text):
    text = "\r\n".join([text] * 3000)
    plain = tokens("plain", text.encode())
    assert tokens("a.gz", gzip.compress(text.encode(encoding)), "--encoding", encoding) == plain
    record = json.dumps({"text": text}, ensure_ascii=False).encode(encoding)
    assert tokens("a.json", record, "--encoding", encoding) == plain


def test_an_encoding_does_not_garble_a_named_text(converted):
    job = ("tokenize", converted("llama"), "--text", "sample")
    assert assay(*job, "--encoding", "UTF-16").stdout == assay(*job).stdout


@pytest.mark.parametrize(
    "start",
    ["#mtree\n. type=dir", "begin 644 a\n#86)C\n`\nend", "070707" * 20, "BZh9", "PAR1", "["],
)
def test_prose_that_starts_like_something_else(checkpoint, tokens, start):
    theirs = tokenizers.Tokenizer.from_file(str(checkpoint("llama") / "tokenizer.json"))
    assert tokens("a.txt", f"{start}\n{TEXT}".encode()) == theirs.encode(f"{start}\n{TEXT}").ids


ADVICE = "--encoding NAME gives its encoding, and --raw takes"
PARQUET = b"PAR1\x15\x04\x15" + PLAIN + b"\x97\0\0\0PAR1"
REFUSALS = [
    ("a", "A café".encode("cp1252"), f"offset 5, which has the byte 0xe9; {ADVICE}"),
    ("a", PLAIN * 999 + b"\xf0\x9f", f"offset {999 * len(PLAIN)},"),
    ("a", "ASCII".encode("utf-16-le"), f"offset 1, which has the byte 0x00; {ADVICE}"),
    ("a", TEXT.encode("utf-32"), f"offset 0, which has the byte-order mark of UTF-32; {ADVICE}"),
    ("a", ("\ufeff" + TEXT).encode("utf-32-be"), "mark of UTF-32"),
    ("a", "abc".encode("utf-16")[:-1], f"not UTF-16LE at offset 6; {ADVICE}"),
    ("a", b"ab\x81", "not CP1252 at offset 2", "--encoding", "CP1252"),
    ("a", "ab".encode("utf-16-le"), "not text in CP1252", "--encoding", "CP1252"),
    ("a", "é".encode("utf-8-sig"), "mark of UTF-8, but --encoding", "--encoding", "CP1252"),
    ("a", "ab".encode("utf-16"), "mark of UTF-16LE, but --encoding", "--encoding", "UTF-16BE"),
    ("a", PLAIN, "no encoding 'ansi'", "--encoding", "ansi"),
    ("a", PARQUET, "it is Parquet", "--raw"),
    ("a", PARQUET, "it is Parquet", "--encoding", "LATIN1"),
    ("a.zip", zipped({"a.parquet": PARQUET}), "it is Parquet"),
    ("a.zip", zipped({"a": PLAIN, "é": PLAIN}), "several files, such as a and é;"),
    ("a.tgz", gzip.compress(tarred({"a": PLAIN, "b": PLAIN})), "several files"),
    ("a.zip", zipped({"folder/": b""}), "an archive without a file"),
    ("a.zip", zipped({"a": PLAIN, "b": PLAIN})[:70], "truncated or damaged", "--raw"),
    ("a.tar", tarred({"a": PLAIN * 99})[:1024], "truncated or damaged"),
    ("a.gz", gzip.compress(PLAIN)[:-3], "truncated or damaged"),
    ("a.gz", gzip.compress(PLAIN) + b"x" + gzip.compress(b"more")[1:], "truncated or damaged"),
    ("a.bz2", bz2.compress(PLAIN) + b"x" + bz2.compress(PLAIN * 99)[1:], "truncated or damaged"),
    ("a.gz.xz", lzma.compress(gzip.compress(PLAIN)[:-3]), "truncated or damaged"),
    ("a.txt", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
    ("a.jsonl", lines("text") + b"\n{", "line 4 is not JSON"),
    ("a.jsonl", lines("body"), "line 1 has no string 'text'"),
    ("a.json", json.dumps([*records("text"), {}]).encode(), "record 3 has no string 'text'"),
    ("a.json", b'["words"]', "record 1 is not an object"),
    ("a.json", ARRAY.encode()[:-1], "it is not JSON"),
    ("a.json", PLAIN, "line 1 is not JSON"),
]


@pytest.mark.parametrize("case", REFUSALS, ids=range(len(REFUSALS)))
def test_what_is_not_a_text(converted, tmp_path, case):
    name, content, words, *flags = case
    (tmp_path / name).write_bytes(content)
    refused(words, "tokenize", converted("llama"), "--text", tmp_path / name, *flags)


def test_the_line_that_exports_parquet_quotes_the_path(converted, tmp_path):
    path = tmp_path / 'it\'s $(a) "b".parquet'
    path.write_bytes(PARQUET)
    line = assay("ppl", converted("llama"), "--text", path, status=2).stderr.split("with: ")[1]
    python, _, code, *rest = shlex.split(line)
    assert (python, rest) == ("python3", [str(path), ">", "text.jsonl"])
    assert "read_parquet" in compile(code, "line", "exec").co_names


PACKERS = {
    "gzip": lambda data: gzip.compress(data[:900], mtime=0) + gzip.compress(data[900:], mtime=0),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": zstd,
    "zip": lambda data: zipped({"a": data}),
}


@pytest.mark.parametrize("packer", PACKERS)
def test_a_damaged_file_never_gives_another_text(converted, tokens, tmp_path, packer):
    text, choose = SAMPLE.read_text()[:2000].encode(), random.Random(1)
    expected, packed, path = tokens("plain", text), PACKERS[packer](text), tmp_path / "damaged"
    for turn in range(40):
        at = choose.randrange(8, len(packed))
        changed = bytes([packed[at] ^ 1 << choose.randrange(8)]) + packed[at + 1 :]
        path.write_bytes(packed[:at] + (changed if turn % 4 else b""))
        job = [ASSAY, "tokenize", converted("llama"), "--text", path]
        done = subprocess.run(job, capture_output=True, check=False)
        found = list(map(int, done.stdout.split()))
        assert (done.returncode, found) in ((2, []), (0, expected)), at


def test_bad_strides(converted):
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
