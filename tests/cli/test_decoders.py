"""Every decoder, bit for bit against outside ones."""

import ctypes
import re
import struct

import files
import numpy as np
import pytest
from tools import ROOT, SHORT, assay, llama, llama_folder, long, refused, result, shared

import gguf

# name: id, values, bytes
TYPES = {
    kind.name: (kind.value, *gguf.GGML_QUANT_SIZES[kind])
    for kind in files.Type
    if gguf.GGML_QUANT_SIZES[kind][0] > 1 and kind.name not in ("Q8_1", "Q8_K")
} | {"Q1_0": (41, 128, 18), "Q2_0": (42, 64, 18), "F8_E4M3": (43, 1, 1)}


def ours(tmp_path, name, blocks):
    """Decodes through a file with one tensor of two rows, written without the gguf package."""
    number, values, _ = TYPES[name]
    header = b"GGUF" + struct.pack("<IQQQ", 3, 1, 0, 8) + b"a.weight"
    header += struct.pack("<IQQIQ", 2, len(blocks) // 2 * values, 2, number, 0)
    (tmp_path / "in.gguf").write_bytes(header.ljust(96, b"\0") + blocks.tobytes())
    assay("convert", tmp_path / "in.gguf", "-t", "F32", "-o", tmp_path / "out.gguf")
    return files.decoded(tmp_path / "out.gguf")["a.weight"].ravel()


def random_blocks(name, decode):
    """Any bytes, but for those whose scale is not finite, which assay refuses to convert."""
    _, values, size = TYPES[name]
    blocks = np.random.default_rng(size).integers(0, 256, (4000, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        expected = decode(blocks).reshape(-1, values)
    usable = np.isfinite(expected).all(1).nonzero()[0][:3000]
    assert len(usable) == 3000
    return blocks[usable], expected[usable].ravel()


@pytest.mark.parametrize("name", sorted(TYPES))
def test_random_blocks_against_ggml(tmp_path, name):
    blocks, expected = random_blocks(
        name, lambda b: files.ggml_decode(name, b, len(b) * TYPES[name][1])
    )
    assert ours(tmp_path, name, blocks).tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", sorted(TYPES.keys() - {"Q1_0", "Q2_0", "F8_E4M3"}))
def test_random_blocks_against_gguf(tmp_path, name):
    blocks, expected = random_blocks(name, lambda b: gguf.dequantize(b, files.Type[name]))
    np.testing.assert_array_equal(ours(tmp_path, name, blocks), expected)


def ggml_types():
    """name: id, values, bytes"""
    header = (llama_folder().parent / "source/ggml/include/ggml.h").read_text()
    library = ctypes.CDLL(next(llama_folder().glob("libggml-base.so*")))
    return {
        name: (
            int(number),
            library.ggml_blck_size(int(number)),
            library.ggml_type_size(int(number)),
        )
        for name, number in re.findall(r"^ +GGML_TYPE_(\w+) += (\d+),", header, re.M)
        if name != "COUNT"
    }


def test_every_type_of_ggml_is_listed_and_copied(tmp_path):
    kinds, data = ggml_types(), b""
    header = b"GGUF" + struct.pack("<IQQ", 3, len(kinds), 0)
    for name, (number, values, size) in kinds.items():
        header += struct.pack("<Q", len(name)) + name.encode()
        header += struct.pack("<IQQIQ", 2, 256, 32, number, len(data))
        data += np.random.default_rng(number).bytes(32 * 256 // values * size)
    path, joined = tmp_path / "all.gguf", tmp_path / "joined.gguf"
    path.write_bytes(header + bytes(-len(header) % 32) + data)
    listed = result("info", path)["tensors"]
    assert "F8_E4M3" in kinds and [t["type"] for t in listed] == list(kinds)
    assert sum(t["bytes"] for t in listed) == len(data)
    assay("edit", path, "--set", "general.name=All", "--in-place")
    assay("split", path, "--split-max-size", "100K", "-o", tmp_path / "part.gguf")
    assay("merge", min(tmp_path.glob("part-*")), "-o", joined)
    assert joined.read_bytes().endswith(data)


def test_a_type_without_a_decoder_is_refused_by_name(converted, tmp_path):
    model, name, path = converted("qwen2"), "blk.1.ffn_up.weight", tmp_path / "q8_k.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    for key, (kinds, value) in files.keys(model).items():
        writer.add_key_value(key, value, *kinds)
    for key, values in files.decoded(model).items():
        if key == name:
            blocks = np.zeros((len(values), values.shape[1] // 256 * 292), np.uint8)
            writer.add_tensor(key, blocks, raw_dtype=files.Type.Q8_K)
        else:
            writer.add_tensor(key, values)
    files.finish(writer)
    out, words = ("-o", tmp_path / "out.gguf"), f"{name} holds Q8_K"
    refused(words, "ppl", path, *SHORT)
    refused(words, "convert", path, "-t", "F16", *out)
    refused(words, "quantize", path, "-t", "Q4_K_M", *out)
    refused("Q8_K can be read but not written", "quantize", model, "--like", path, *out)
    assay("quantize", path, "-t", "Q8_0", "--tensor-type", "1.ffn_up=COPY", *out)
    assert {"Q8_K", "Q8_0"} < {t["type"] for t in result("info", out[1])["tensors"]}


def test_q2_0_levels(tmp_path):
    block = np.frombuffer(np.float16(0.5).tobytes() + bytes([0b11100100] * 16), np.uint8)
    assert ours(tmp_path, "Q2_0", np.stack([block, block])).tolist() == [-0.5, 0, 0.5, 1] * 32


@long
def test_files_that_llama_quantize_wrote(imatrix, converted, tmp_path):
    """Between them, the files have every type that it writes and gguf can list."""
    names, seen = sorted(TYPES.keys() - {"NVFP4", "Q2_0", "F8_E4M3"}), set()
    matrices = [
        f"{layer}.{n}" for layer in range(2) for n in ("attn_q", "attn_k", "attn_v", "attn_output")
    ]
    for first in range(0, len(names), len(matrices)):
        pairs = zip(matrices, names[first:], strict=False)
        rules = [word for m, n in pairs for word in ("--tensor-type", f"{m}.weight={n}")]
        theirs, wide = tmp_path / f"{first}.gguf", tmp_path / f"{first}-wide.gguf"
        llama(
            "quantize", "--imatrix", imatrix("llama"), *rules, converted("llama"), theirs, "Q8_0", 1
        )
        assay("convert", theirs, "-t", "F32", "-o", wide)
        found = files.decoded(wide)
        for tensor in gguf.GGUFReader(theirs).tensors:
            if (name := tensor.tensor_type.name) in TYPES:
                expected = files.ggml_decode(name, tensor.data, tensor.n_elements)
                assert found[tensor.name].tobytes() == expected.tobytes(), name
                seen.add(name)
    assert seen == set(names)


@pytest.mark.parametrize("name", ["iq1", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"])
def test_codebooks(name):
    (listed,) = (p for p in shared("formats/codebooks").iterdir() if p.stem.lower() == name)
    header = (ROOT / "gguf/codebooks.h").read_text()

    def table(title):
        return [
            int(n)
            for n in re.findall(
                r"\d+", re.search(rf"assay_{title}\[\d+\] = {{(.*?)}}", header, re.S)[1]
            )
        ]

    bits, dims = (3, 4) if name.startswith("iq3") else (2, 8)
    levels = [-1, 0, 1] if name == "iq1" else table(f"{name if bits == 3 else 'iq2'}_levels")
    points = [
        [levels[p >> bits * j & 2**bits - 1] for j in range(dims)] for p in table(f"{name}_points")
    ]
    assert points == np.loadtxt(listed, dtype=int).tolist()
