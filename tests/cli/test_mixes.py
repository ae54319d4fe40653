"""Which tensor gets which type: the mixes against llama-quantize, and the overrides."""

import random
import re
import subprocess

import family_cases
import files
import numpy as np
import pytest
from tools import MIXES, assay, llama, llama_folder, refused, result

import gguf


def finish_hollow(writer, path, shapes):
    """The file is a header and a hole, which is all that a dry run reads."""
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


def hollow(path, architecture, layers, width, heads, kv_heads, experts=0, tied=False):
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
    return finish_hollow(writer, path, shapes)


LAYOUTS = {
    "grouped": ("llama", 32, 256, 8, 2),
    "tied and narrow": ("llama", 30, 576, 9, 3, 0, True),
    "70B": ("llama", 80, 256, 8, 1),
    "8 experts": ("llama", 16, 256, 4, 2, 8),
    "shared experts": ("llama", 24, 256, 4, 4, 12),
}


def plan(*arguments):
    return {t["name"]: t["type"] for t in result("quantize", "--dry-run", *arguments)["tensors"]}


def assert_same_types(model, mixes, *flags):
    for mix in mixes:
        log = llama("quantize", "--dry-run", *flags, model, mix).stderr
        lines = re.findall(r"\] (\S+) +- \[.*type = +(\w+),.*?(?:\((\w+)\))?$", log, re.M)
        assert plan(*flags, model, mix) == {n: (new or old).upper() for n, old, new in lines}, mix


WITH_FALLBACK = [mix for mix in MIXES if mix != "Q1_0"]  # which both refuse if rows do not fit


@pytest.mark.parametrize("with_imatrix", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_mixes_assign_what_llama_quantize_assigns(tmp_path, layout, with_imatrix):
    model = hollow(tmp_path / "m.gguf", *LAYOUTS[layout])
    flags = ("--imatrix", model.with_suffix(".imatrix")) if with_imatrix else ()
    assert_same_types(model, WITH_FALLBACK if "narrow" in layout else MIXES, *flags)
    assert_same_types(model, ["MXFP4_MOE", "Q4_K_M"], "--pure")


@pytest.mark.parametrize("case", ["gpt2", *family_cases.marked(family_cases.FAMILIES)])
def test_each_family_gets_llama_quantizes_types(converted, imatrix, case):
    assert_same_types(converted(case), WITH_FALLBACK, "--imatrix", imatrix(case))


def names_in_llama_quantize(layers):
    """One for each string that its source looks for in a name."""
    source = (llama_folder().parent / "source/src/llama-quant.cpp").read_text()
    parts = set(re.findall(r'name\.(?:r?find\(|compare\(0, \d+, )"(.+?)"', source)) - {"weight"}
    assert len(parts) > 80
    stems = {part.removesuffix(".weight") + "x" * part.endswith(".") for part in parts}
    in_layers = {f"blk.{layer}.{stem}" for stem in stems for layer in range(layers)}
    ends = {"token_embd", "output", "position_embd", "token_types"}
    return sorted(in_layers | ends | {stem for stem in stems if not re.match("ffn_|_|attn_", stem)})


# Those with rules of their own in llama-quantize, and keys that they need.
ARCHITECTURES = {
    **{name: {} for name in ["falcon", "glm5-next", "inkling2", "limite", "metis16", "muse-spark"]},
    **{name: {} for name in ["nemotron_h", "vllm-decision2", "xing4_0"]},
    "deci": {"block_count": 80},
    "graniteswitch": {"adapters.count": 16, "block_count": 15},
    "inkling2_loop": {"loop.start": 4, "loop.end": 8, "loop.count": 3},
    "kimi-k31": {"attention.q_lora_rank": 4},
    "nanbeige": {"num_loops": 2},
    "zaya1": {
        "ssm.conv_kernel": 2,
        "attention.head_count_kv": 2,
        "expert_count": 6,
        "expert_used_count": 1,
    },
}


def loadable(path, architecture, stated):
    """Those keys, and some value for each other one that llama.cpp asks for."""
    keys = {"block_count": 16, "context_length": 64, "embedding_length": 256}
    keys |= {"attention.head_count": 8, "attention.head_count_kv": 4} | stated
    values = {"u32": 4, "f32": 1.0, "bool": True, "str": "x"}

    def writer_with_keys():
        writer = gguf.GGUFWriter(path, architecture)
        for name, value in keys.items():
            add = writer.add_uint32 if type(value) is int else writer.add_key_value
            kind = () if type(value) is int else (gguf.GGUFValueType.get_type(value),)
            add(f"{architecture}.{name}", value, *kind)
        return writer

    for _ in range(100):
        finish_hollow(writer_with_keys(), path, {"output": (2, 256)})
        command = [llama_folder() / "llama-quantize", "--dry-run", path, "Q8_0"]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
        if done.returncode == 0:
            return writer_with_keys()
        if found := re.search(r"(array )?key not found in model: [^.]+\.(\S+)", done.stderr):
            keys[found[2]] = [0] * 16 if found[1] else 4
            if "expert" in found[2]:
                keys |= {"expert_count": 6, "expert_used_count": 2} | stated
        elif found := re.search(
            r"key [^.]+\.(\S+) has wrong type \w+ but expected type (\w+)", done.stderr
        ):
            keys[found[1]] = values[found[2]]
        else:
            break
    raise AssertionError(done.stderr[-1000:])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_architectures_that_cannot_be_run_get_llama_quantizes_types(tmp_path, architecture):
    path = tmp_path / "m.gguf"
    writer = loadable(path, architecture, ARCHITECTURES[architecture])
    finish_hollow(writer, path, dict.fromkeys(names_in_llama_quantize(12), (2, 256)))
    mixes = ["F16", "Q8_0", "Q4_K_M", "MXFP4_MOE", "IQ3_XS", "IQ2_M"]
    mixes = MIXES if architecture == "falcon" else mixes
    assert_same_types(path, mixes, "--imatrix", path.with_suffix(".imatrix"))


def test_rows_that_fit_no_block(tmp_path):
    path = tmp_path / "m.gguf"
    shapes = {"v.blk.0.ffn_up": (4304, 32), "v.blk.0.ffn_down": (32, 4304), "output": (8, 40)}
    finish_hollow(gguf.GGUFWriter(path, "clip"), path, shapes)
    assert_same_types(path, ["Q8_0", "Q5_1", "Q4_0", "Q4_K_M", "MXFP4_MOE", "TQ2_0"])
    assert plan(path, "Q8_0")["v.blk.0.ffn_down.weight"] == "F16"
    refused("do not fit the blocks", "quantize", path, "Q8_0", "--strict")
    refused("Q1_0 needs rows divisible by 128", "quantize", path, "Q1_0")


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
    refused("can be read but not written", "quantize", model, "Q4_0", "--tensor-type", "up=F8_E4M3")
    refused("F8_E4M3 can be read but not written", "quantize", model, "-t", "f8_e4m3")


@pytest.mark.parametrize("seed", range(12))
def test_the_first_rule_that_matches_decides(tmp_path, seed):
    """Rules are looked up by their first characters, which must never hide one."""
    chance, kinds = random.Random(seed), ["F16", "BF16", "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0"]
    names = {f"blk.{layer}.{n}" for layer in (1, 2, 11, 12, 21) for n in ("ab", "aB_c", "b", "c|(")}
    path = tmp_path / "m.gguf"
    finish_hollow(gguf.GGUFWriter(path, "unheard-of"), path, dict.fromkeys(sorted(names), (2, 32)))

    def spelt(c):
        plain = re.escape(c)
        odd = [
            ".",
            f"\\x{ord(c):02X}",
            f"{plain}?",
            f"{plain}z*",
            f"{plain}z{{0,1}}",
            f"(z|{plain})",
        ]
        odd += [f"[{plain}(]", f"{plain}z|{plain}", f"\\(?z|{plain}", plain.upper()]
        return chance.choice(odd) if chance.random() < 0.15 else plain

    rules = []
    for _ in range(14):
        name = chance.choice(sorted(names)) + ".weight"
        start, end = chance.randrange(6), chance.choice([8, 10, len(name)])
        ends = chance.choice(["", "", "^", ".*"]), chance.choice(["", "", "$"])
        rules.append(("".join(map(spelt, name[start:end])).join(ends), chance.choice(kinds)))
    (tmp_path / "recipe").write_text("\n".join(map("=".join, rules)))
    found = plan(path, "-t", "F32", "--recipe", tmp_path / "recipe")
    for name, kind in found.items():
        matching = (kind for pattern, kind in rules if re.search(pattern, name, re.I))
        assert kind == next(matching, "F32"), name
    assert len(set(found.values())) > 1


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
