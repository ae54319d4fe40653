"""GGUF files read and written by the gguf package, and blocks decoded by ggml itself."""

import ctypes
import functools
import importlib
import sys
from unittest import mock

import numpy as np
from tools import llama_folder

import gguf

Type = gguf.GGMLQuantizationType


def write(path, tensors, architecture="unheard-of", **counts):
    """`counts` are the model's own keys."""
    writer = gguf.GGUFWriter(path, architecture)
    for name, value in counts.items():
        writer.add_uint32(f"{architecture}.{name}", value)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    finish(writer)
    return path


def rewrite(source, path, change):
    """Copies a file in F32. `change` gets its settings, without their prefix, and its tensors."""
    found = keys(source)
    architecture = found.pop("general.architecture")[1]
    own = [name for name in found if name.startswith(f"{architecture}.")]
    settings = {name.removeprefix(f"{architecture}."): found.pop(name) for name in own}
    values, tensors = {name: value for name, (_, value) in settings.items()}, decoded(source)
    change(values, tensors)
    for name, value in values.items():
        kinds = settings[name][0] if name in settings else [gguf.GGUFValueType.UINT32]
        if isinstance(value, list) and len(kinds) == 1:
            kinds = [gguf.GGUFValueType.ARRAY, *kinds]
        found[f"{architecture}.{name}"] = (kinds, value)
    writer = gguf.GGUFWriter(path, architecture)
    for name, (kinds, value) in found.items():
        writer.add_key_value(name, value, *kinds)
    for name, tensor in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(tensor, np.float32))
    finish(writer)
    return path


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def stored(path):
    return {t.name: (t.tensor_type.name, t.data.tobytes()) for t in gguf.GGUFReader(path).tensors}


def types(path):
    return {t.name: t.tensor_type.name for t in gguf.GGUFReader(path).tensors}


def decoded(path):
    return {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}


@functools.cache
def newer_gguf():
    """The gguf package in llama.cpp's source, which has Q2_0 and F8_E4M3."""
    folder = str(llama_folder().parent / "source" / "gguf-py")
    older = {name: sys.modules.pop(name) for name in list(sys.modules) if is_gguf(name)}
    try:
        with mock.patch.object(sys, "path", [folder, *sys.path]):
            return importlib.import_module("gguf")
    finally:
        for name in list(filter(is_gguf, sys.modules)):
            del sys.modules[name]
        sys.modules |= older


def is_gguf(module):
    return module.split(".")[0] == "gguf"


def effective(path):
    """By that package: the decoded tensors, each matrix multiplied by its .scale."""
    package = newer_gguf()
    tensors = package.GGUFReader(path).tensors
    found = {t.name: package.dequantize(t.data, t.tensor_type) for t in tensors}
    for name in [name for name in found if name.endswith(".scale")]:
        matrix, scale = name.removesuffix("scale") + "weight", found.pop(name)
        found[matrix] = found[matrix] * (scale[:, None, None] if len(scale) > 1 else scale)
    return found


def keys(path):
    fields = gguf.GGUFReader(path).fields.values()
    return {f.name: (f.types, f.contents()) for f in fields if not f.name.startswith("GGUF.")}


def ggml_call(function, source, out, count):
    folder = llama_folder()
    library = next(p for d in (folder, folder.parent / "lib") for p in d.glob("libggml-base.so*"))
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (source, out))
    getattr(ctypes.CDLL(library), function.lower().replace("_k", "_K"))(
        *pointers, ctypes.c_int64(count)
    )
    return out


def ggml_decode(name, blocks, count):
    return ggml_call(f"dequantize_row_{name}", blocks, np.empty(count, np.float32), count)


def ggml_round(name, values):
    """As a KV cache of that type would give them back."""
    blocks = ggml_call(
        f"quantize_row_{name}_ref", values, np.empty(values.size, np.uint8), values.size
    )
    return ggml_decode(name, blocks, values.size).reshape(values.shape)


def as_arcee(model, path):
    """llama.cpp runs an arcee model, which is a llama without a gate, and our engine does not."""
    reader = gguf.GGUFReader(model)
    writer = gguf.GGUFWriter(path, "arcee")
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")):
            kind, inner = field.types[0], field.types[1] if len(field.types) > 1 else None
            writer.add_key_value(name.replace("llama.", "arcee."), field.contents(), kind, inner)
    for tensor in reader.tensors:
        if "ffn_gate" not in tensor.name:
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    finish(writer)
    return path
