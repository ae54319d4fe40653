"""Which tensor gets which type: the mixes against llama-quantize, and the overrides."""

import re

import files
import numpy as np
import pytest
from tools import MIXES, assay, llama, refused, result

import gguf


def hollow(path, architecture, layers, width, heads, kv_heads, experts=0, tied=False):
    """A model whose file is a header and a hole, which is all that a dry run reads."""
    shapes = {"token_embd": (512, width), "output_norm": (width,)} | (
        {} if tied else {"output": (512, width)}
    )
    stack, suffix = ((experts,), "_exps") if experts else ((), "")
    for layer in range(layers):
        own = {"attn_norm": (width,), "attn_q": (width, width), "attn_output": (width, width)}
        own |= {f"attn_{n}": (width * kv_heads // heads, width) for n in "kv"}
        own |= {f"ffn_{n}{suffix}": (*stack, 512, width) for n in ("gate", "up")}
        own |= {f"ffn_down{suffix}": (*stack, width, 512)}
        if experts:
            own |= {"ffn_gate_inp": (experts, width)}
        if experts > 8:
            own |= {"ffn_down_shexp": (width, 512), "ffn_up_shexp": (512, width)}
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in own.items()}
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(layers)
    writer.add_context_length(64)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(512)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
    for name, shape in shapes.items():
        writer.add_tensor_info(f"{name}.weight", shape, np.dtype("f4"), 4 * int(np.prod(shape)))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with open(path, "r+b") as out:
        out.truncate(path.stat().st_size + 32 + sum(4 * int(np.prod(s)) for s in shapes.values()))

    sums = gguf.GGUFWriter(path.with_suffix(".imatrix"), "")
    sums.add_array("imatrix.datasets", ["none"])
    sums.add_uint32("imatrix.chunk_count", 1)
    sums.add_uint32("imatrix.chunk_size", 1)
    for name, shape in shapes.items():
        matrices = shape[0] if len(shape) == 3 else 1
        sums.add_tensor(f"{name}.weight.in_sum2", np.ones((matrices, shape[-1]), "f4"))
        sums.add_tensor(f"{name}.weight.counts", np.ones((matrices, 1), "f4"))
    files.finish(sums)
    return path


LAYOUTS = {
    "grouped": ("llama", 32, 256, 8, 2),
    "tied and narrow": ("llama", 30, 576, 9, 3, 0, True),
    "70B": ("llama", 80, 256, 8, 1),
    "8 experts": ("llama", 16, 256, 4, 2, 8),
    "shared experts": ("llama", 24, 256, 4, 4, 12),
}


def plan(*arguments):
    return {t["name"]: t["type"] for t in result("quantize", "--dry-run", *arguments)["tensors"]}


@pytest.mark.parametrize("with_imatrix", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_mixes_assign_what_llama_quantize_assigns(tmp_path, layout, with_imatrix):
    model = hollow(tmp_path / "m.gguf", *LAYOUTS[layout])
    flags = ("--imatrix", model.with_suffix(".imatrix")) if with_imatrix else ()
    for mix in MIXES[: -1 if "narrow" in layout else None]:  # where both refuse Q1_0
        log = llama("quantize", "--dry-run", *flags, model, mix).stderr
        lines = re.findall(r"\] (\S+) +- \[.*type = +(\w+),.*?(?:\((\w+)\))?$", log, re.M)
        assert plan(*flags, model, mix) == {n: (new or old).upper() for n, old, new in lines}, mix


def test_a_mix_that_is_not_its_name(tmp_path):
    model = hollow(tmp_path / "m.gguf", *LAYOUTS["tied and narrow"])
    done = assay("quantize", model, "-t", "IQ3_XXS", "--dry-run")
    assert re.search(r"IQ3_XXS is really \d+% IQ4_NL,.* at 4\.\d\d bits", done.stderr)
    assert re.search(r"blk.0.ffn_up.weight .* IQ4_NL, a fallback from IQ3_XXS", done.stdout)
    refused("IQ3_XXS is really", "quantize", model, "-t", "IQ3_XXS", "--strict", "--dry-run")
    refused("100% Q8_0", "quantize", model, "-t", "MXFP4_MOE", "--strict", "--dry-run")
    refused(
        "'attn_x' decides no", "quantize", model, "Q8_0", "--tensor-type", "attn_x=F16", "--strict"
    )
    assay("quantize", model, "-t", "Q8_0", "--strict", "--dry-run")
    assert len(list(tmp_path.iterdir())) == 2


def test_overrides(converted):
    model = converted("qwen2")
    rules = ("--tensor-type", r"blk\.1\.FFN_(up|gate)=q5_k", "--tensor-type", "ffn_up=F16")
    ends = ("--output-tensor-type", "q8_0", "--token-embedding-type", "Q4_1")
    found = plan(model, "Q3_K_M", "--pure", *rules, *ends)
    assert {name: kind for name, kind in found.items() if kind not in ("F32", "Q3_K")} == {
        "token_embd.weight": "Q4_1",
        "blk.0.ffn_up.weight": "F16",
        "blk.1.ffn_gate.weight": "Q5_K",
        "blk.1.ffn_up.weight": "Q5_K",
        "output.weight": "Q8_0",
    }
    assert plan(model, "Q4_0", "--leave-output-tensor")["output.weight"] == "F32"
    assert plan(converted("llama"), "Q4_0", *ends[:2])["token_embd.weight"] == "Q8_0"
    refused("not a regular expression", "quantize", model, "Q4_0", "--tensor-type", "(=Q4_0")
    refused("PATTERN=TYPE", "quantize", model, "Q4_0", "--tensor-type", "a=Q4_K_M")
    refused("can be read but not written", "quantize", model, "Q4_0", "--tensor-type", "up=NVFP4")


def test_a_file_records_the_recipe_that_makes_it_again(converted, imatrix, tmp_path):
    job = ("quantize", converted("qwen2"), "--imatrix", imatrix("qwen2"), "-o")
    first, again, like, recipe = (tmp_path / name for name in ("a", "b", "c", "recipe"))
    choice = ("-t", "Q4_K_M", "--tensor-type", "attn_k=IQ3_S", "--output-tensor-type", "Q5_0")
    assert (
        result(*job, first, *choice, "--dry-run")["bytes"] == result(*job, first, *choice)["bytes"]
    )
    keys = result("info", first)["metadata"]
    assert (keys["quantize.imatrix.dataset"], keys["quantize.imatrix.chunks_count"]) == (
        "sample",
        3,
    )
    assert keys["quantize.imatrix.file"] == "imatrix.gguf"

    as_saved = "\ufeff# mine\r\n\r\n" + keys["quantize.recipe"].lower().replace("=", " = ")
    recipe.write_text(as_saved.replace("\n", "  # a note\r\n"))
    assay(*job, again, "--recipe", recipe)
    assert again.read_bytes() == first.read_bytes()
    assay(*job, like, "--like", first)
    assert files.stored(like) == files.stored(first)
    assert result("info", like)["metadata"]["general.file_type"] == 15

    refused("also an input", *job, recipe, "--recipe", recipe, "--force")
    refused("also an input", *job, first, "--like", first, "--force")
    refused("two mixes", *job, again, "--recipe", recipe, "-t", "Q8_0")
    refused("no tensor output.weight", *job, again, "--like", converted("llama"))
    recipe.write_text("attn=Q8_0")
    refused("gives token_embd.weight no type", *job, again, "--recipe", recipe)
