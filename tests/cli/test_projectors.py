"""Multimodal projectors, against llama.cpp's converter, its multimodal library and Transformers."""
# ruff: noqa: F811 - the fixtures are imported

import functools
import json
import shutil
import subprocess
import sys

import numpy as np
import projectors
import pytest
import tiny_tokenizers
import torch
from mock_hub import build_library, hub, no_sleep  # noqa: F401
from test_lora import adapt
from tools import ROOT, SHORT, assay, contents, edit_json, llama_folder, refused, result, shared

import gguf

TYPES = ["f32", "f16", "bf16", "q8_0"]
NAMING = {"general.name", "general.basename", "general.finetune", "general.size_label"}
RUN = ("-t", "Q8_0", *SHORT)
NAME = "mmproj-Tiny-4B-it-BF16.gguf"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder of one of projectors.KINDS, and its model in F32. Tests must not change them."""

    @functools.cache
    def make(kind):
        folder = tmp_path_factory.mktemp(kind) / "Tiny-4B-it"
        return folder, projectors.save(folder, kind).float()

    return make


@pytest.fixture
def own(saved, tmp_path):
    return lambda kind: shutil.copytree(saved(kind)[0], tmp_path / "Tiny-4B-it")


def llama_source():
    source = llama_folder().parent / "source"
    if not source.exists():
        pytest.skip(f"llama.cpp's source is not in {source}")
    return source


@pytest.fixture(scope="module")
def theirs(saved, tmp_path_factory):
    """For each kind, the folder that has the converter's files.

    The converter does not know the names under which Transformers now saves SigLIP, and it skips
    Pixtral's token embeddings under their usual name. So its copies have names that it takes.
    """
    root = tmp_path_factory.mktemp("theirs")
    folders = {kind: shutil.copytree(saved(kind)[0], root / kind) for kind in projectors.KINDS}
    projectors.rename(folders["gemma3"], "vision_tower.", "vision_tower.vision_model.")
    for kind in ("mistral3", "pixtral"):
        projectors.rename(folders[kind], "language_model.model.embed_tokens", "embed_tokens")
    command = [sys.executable, ROOT / "tests/cli/their_projectors.py", llama_source()]
    done = subprocess.run(
        [*command, ",".join(TYPES), *folders.values()], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return folders


def read(path):
    file = gguf.GGUFReader(path)
    keys = {
        name: (field.types, field.contents())
        for name, field in file.fields.items()
        if name not in NAMING and name != "GGUF.kv_count"
    }
    return keys, {tensor.name: tensor for tensor in file.tensors}


def convert(folder, path, *flags):
    assay("convert", folder, "--mmproj", "-o", path, *flags)
    return path


def edit_config(folder, path, value):
    config = json.loads((folder / "config.json").read_text())
    *sections, name = path.split(".")
    functools.reduce(dict.get, sections, config)[name] = value
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("type_name", TYPES)
@pytest.mark.parametrize("kind", projectors.KINDS)
def test_a_projector_equals_the_converters(saved, theirs, tmp_path, kind, type_name):
    keys, tensors = read(convert(saved(kind)[0], tmp_path / "ours.gguf", "-t", type_name))
    their_keys, their_tensors = read(theirs[kind] / f"theirs-{type_name}.gguf")
    assert keys == their_keys
    assert tensors.keys() == their_tensors.keys()
    for name, tensor in tensors.items():
        other = their_tensors[name]
        assert tensor.tensor_type == other.tensor_type, name
        assert tensor.shape.tolist() == other.shape.tolist(), name
        if "per_dim_scale" in name:  # Torch computes the softplus in F32, and assay rounds it once
            np.testing.assert_array_max_ulp(tensor.data, other.data, 1)
        else:
            assert tensor.data.tobytes() == other.data.tobytes(), name


@pytest.fixture(scope="module")
def encode(tmp_path_factory):
    """Gives what llama.cpp's multimodal library makes of an image or a sound."""
    source, libraries, folder = llama_source(), llama_folder(), tmp_path_factory.mktemp("encoder")
    if not (libraries / "libmtmd.so").exists():
        pytest.skip(f"{libraries} has no libmtmd.so; scripts/build-llama-cpp adds it")
    headers = [f"-I{source / name}" for name in ("include", "ggml/include", "tools/mtmd")]
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lmtmd", "-lllama"]
    program = folder / "their_encoder"
    subprocess.run(
        ["cc", "-o", program, ROOT / "tests/cli/their_encoder.c", *headers, *linking], check=True
    )

    def run(projector, data, width):
        model = folder / f"{width}.gguf"
        if not model.exists():
            assay(
                "synth", "--width", width, "--ffn", 64, "--vocab", 300, "--layers", 1, "-o", model
            )
        size = (data.shape[1], data.shape[0]) if data.ndim == 3 else (len(data), 0)
        done = subprocess.run(
            [program, model, projector, *map(str, size)],
            input=data.tobytes(),
            capture_output=True,
            check=False,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr[-3000:].decode(errors="replace")
        return np.frombuffer(done.stdout, np.float32).reshape(-1, width)

    return run


def relative_error(found, expected):
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("type_name", "bound"), [("f32", 2e-3), ("f16", 3e-3), ("bf16", 2e-2), ("q8_0", 8e-2)]
)
@pytest.mark.parametrize("kind", projectors.KINDS)
def test_llama_cpp_sees_what_transformers_sees(saved, encode, tmp_path, kind, type_name, bound):
    folder, model = saved(kind)
    size = (32, 32, 3) if kind == "gemma3" else (24, 48, 3)
    image = np.random.default_rng(1).integers(0, 256, size, np.uint8)
    with torch.no_grad():
        expected = projectors.image_features(model, kind, image).numpy()
    found = encode(convert(folder, tmp_path / "p.gguf", "-t", type_name), image, expected.shape[1])
    assert relative_error(found, expected) < bound


def test_llama_cpp_hears_what_transformers_hears(saved, encode, tmp_path):
    folder, model = saved("gemma4-audio")
    samples = np.random.default_rng(1).normal(0, 0.1, 16000).astype(np.float32)
    with torch.no_grad():
        expected = projectors.audio_features(model, samples).numpy()
    found = encode(convert(folder, tmp_path / "p.gguf", "-t", "F32"), samples, expected.shape[1])
    assert relative_error(found, expected) < 2e-3


@pytest.mark.parametrize(
    ("dtype", "name"), [(torch.float32, "F32"), (torch.float16, "F16"), (torch.bfloat16, "BF16")]
)
def test_the_default_is_the_checkpoints_precision(tmp_path, dtype, name):
    projectors.save(tmp_path / "Heron", "qwen35", dtype, max_shard_size="50KB")
    found = result("convert", tmp_path / "Heron", "--mmproj", "-o", f"{tmp_path}/out/")
    assert (found["type"], found["path"]) == (name, f"{tmp_path}/out/mmproj-Heron-{name}.gguf")
    asked = convert(tmp_path / "Heron", tmp_path / "asked.gguf", "-t", name)
    assert asked.read_bytes() == (tmp_path / f"out/mmproj-Heron-{name}.gguf").read_bytes()


def test_a_quantized_projector_is_not_named_as_its_model(saved, tmp_path):
    convert(saved("qwen35")[0], tmp_path)
    found = result("quantize", tmp_path / NAME, "-t", "Q8_0", "-o", tmp_path)
    assert found["path"] == f"{tmp_path}/mmproj-Tiny-4B-it-Q8_0.gguf"


def test_other_spellings_give_the_same_file(own, tmp_path):
    folder = own("gemma3")
    expected = convert(folder, tmp_path / "a.gguf").read_bytes()
    projectors.rename(folder, "vision_tower.", "model.vision_tower.vision_model.")
    projectors.change_tensors(
        folder, lambda tensors: tensors | {"vision_tower.vision_model.head.probe": torch.ones(4)}
    )
    images = json.loads((folder / "preprocessor_config.json").read_text())
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": images}))
    edit_json(folder / "preprocessor_config.json", image_mean=[9, 9, 9])
    assert convert(folder, tmp_path / "b.gguf").read_bytes() == expected


def test_large_reshaped_tensors_are_read_in_pieces(tmp_path, monkeypatch):
    stem, text, vision, rest = projectors.KINDS["mistral3"]
    wide = vision | {"hidden_size": 288, "head_dim": 144, "num_hidden_layers": 1}
    monkeypatch.setitem(projectors.KINDS, "wide", (stem, text, wide, rest))
    model = projectors.save(tmp_path / "wide", "wide", torch.float32)
    stored = model.model.vision_tower.transformer.layers[0].attention.q_proj.weight.detach().numpy()
    found = read(convert(tmp_path / "wide", tmp_path / "p.gguf"))[1]["v.blk.0.attn_q.weight"].data
    assert np.array_equal(found, stored.reshape(2, 2, 72, 288).swapaxes(1, 2).reshape(288, 288))


@pytest.mark.parametrize(
    ("kind", "path", "value", "words"),
    [
        ("qwen3vl", "model_type", "qwen2_5_vl", "the projector of qwen2_5_vl is not supported"),
        ("qwen3vl", "vision_config", None, "the model has no projector"),
        ("qwen3vl", "vision_config.hidden_act", "relu", 'hidden_act = "relu" is not supported'),
        ("qwen3vl", "vision_config.spatial_merge_size", 3, "spatial_merge_size = 3 is not"),
        ("qwen3vl", "vision_config.deepstack_visual_indexes", [0, 3], "deepstack_visual_indexes"),
        ("qwen3vl", "vision_config.deepstack_visual_indexes", [0, 0], "deepstack_visual_indexes"),
        ("qwen3vl", "vision_config.deepstack_visual_indexes", [0], "deepstack_merger_list.1."),
        ("qwen3vl", "vision_config.num_position_embeddings", 35, "num_position_embeddings = 35"),
        ("qwen3vl", "vision_config.num_heads", 0, "num_heads = 0 is not"),
        ("qwen3vl", "vision_config.num_heads", 5, "5 heads do not divide"),
        ("qwen3vl", "vision_config.depth", 4, "visual.blocks.3.norm1.weight is missing"),
        ("qwen3vl", "vision_config.depth", 1000, "more layers than the limit of 256"),
        ("qwen3vl", "text_config.hidden_size", 32, "the settings call for [32, 128]"),
        ("gemma3", "mm_tokens_per_image", 9, "does not pool 8 by 8 patches"),
        ("gemma4", "vision_config.standardize", False, "std_bias has no place"),
        ("gemma4", "vision_config.rope_parameters.rope_theta", 1e4, "rope_theta = 10000"),
        ("gemma4-audio", "audio_config.attention_chunk_size", 6, "attention_chunk_size = 6"),
        ("mistral3", "text_config.vocab_size", 8, "Pixtral needs the token [IMG_BREAK]"),
        ("pixtral", "vision_feature_layer", None, "vision_feature_layer is not set"),
        ("pixtral", "vision_config.model_type", "clip_vision_model", "clip_vision_model"),
    ],
)
def test_a_setting_is_honoured_or_refused(own, tmp_path, kind, path, value, words):
    folder = own(kind)
    edit_config(folder, path, value)
    refused(words, "convert", folder, "--mmproj", "-o", tmp_path / "p.gguf")
    assert not (tmp_path / "p.gguf").exists()


def test_the_image_processors_settings(own, tmp_path):
    folder, path = own("qwen35"), tmp_path / "p.gguf"
    command = ("convert", folder, "--mmproj", "-o", path)
    edit_json(folder / "preprocessor_config.json", image_std=[1, 0, 1])
    refused("image_std = [1, 0, 1] is not supported", *command)
    edit_json(folder / "preprocessor_config.json", do_normalize=False, rescale_factor=1)
    refused("rescale_factor = 1 is not supported", *command)
    edit_json(folder / "preprocessor_config.json", rescale_factor=1 / 255)
    keys = read(convert(folder, path))[0]
    assert (keys["clip.vision.image_mean"][1], keys["clip.vision.image_std"][1]) == (
        [0] * 3,
        [1] * 3,
    )
    (folder / "preprocessor_config.json").unlink()
    refused("nor processor_config.json has image_mean", *command, "--force")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda weight: weight.to(torch.float8_e4m3fn), "holds F8_E4M3"),
        (lambda weight: weight.T.contiguous(), "the settings call for [96, 32]"),
        (lambda weight: weight * float("nan"), "v.blk.1.attn_qkv.weight"),
        (lambda weight: weight * 1e8, "v.blk.1.attn_qkv.weight"),
    ],
)
def test_a_bad_tensor_is_refused(own, tmp_path, change, words):
    folder, name = own("qwen35"), "model.visual.blocks.1.attn.qkv.weight"
    projectors.change_tensors(folder, lambda tensors: tensors | {name: change(tensors[name])})
    refused(words, "convert", folder, "--mmproj", "-t", "F16", "-o", tmp_path / "p.gguf")
    assert not (tmp_path / "p.gguf").exists()


def test_other_refusals(own, small, tmp_path):
    folder, out = own("qwen35"), ("-o", tmp_path / "p.gguf")
    refused("is made from a checkpoint's folder", "convert", small(), "--mmproj", *out)
    refused("quantize writes the other types", "convert", small(), "-t", "Q8_0", *out)
    refused("quantize writes the other types", "convert", folder, "--mmproj", "-t", "Q4_0", *out)
    settings = folder / "preprocessor_config.json"
    refused(str(settings), "convert", folder, "--mmproj", "-o", settings, "--force")
    (folder / "adapter_config.json").write_text("{}")
    refused("is not merged into a projector", "convert", folder, "--mmproj", *out)


@pytest.mark.parametrize(
    "name",
    [
        *["Qwen3-VL-8B-Instruct", "Qwen3-VL-30B-A3B-Instruct", "Qwen3.5-small", "Qwen3.5-35B-A3B"],
        *["gemma-3-4b-it", "medgemma-27b-it", "gemma-4-26B-A4B", "gemma-4-E2B-it"],
    ],
)
def test_a_published_config_is_accepted_at_full_size(tmp_path, name):
    shutil.copy(shared(f"data/configs/{name}.json"), tmp_path / "config.json")
    weights = projectors.save_without_values(tmp_path)
    found = result("convert", tmp_path, "--mmproj", "--dry-run")
    assert found["type"] == "BF16"
    assert 2 * weights < found["bytes"] < 2.4 * weights


@pytest.fixture
def runnable(own):
    folder = own("gemma3")
    tiny_tokenizers.save_tokenizer(folder, "bare-spm")
    return folder


def card(folder):
    return (folder / "README.md").read_text().replace("\\", "")


def assert_listed(out, name=NAME):
    done = subprocess.run(
        ["sha256sum", "-c", "SHA256SUMS"], cwd=out, capture_output=True, text=True, check=True
    )
    assert f"{name}: OK" in done.stdout
    assert f"-Q8_0.gguf --mmproj {name}\n" in card(out)
    described = json.loads((out / "report.json").read_text())["projector"]
    assert (described["path"], described["bytes"]) == (name, (out / name).stat().st_size)


def test_run_writes_the_projector_once(runnable, tmp_path):
    out = tmp_path / "out"
    assert result("run", runnable, *RUN, "-o", out)["projector"]["path"] == str(out / NAME)
    assert_listed(out)
    assert "pipeline_tag: image-text-to-text" in card(out)
    assert (out / NAME).read_bytes() == convert(runnable, tmp_path / "p.gguf").read_bytes()
    first, inode = contents(out), (out / NAME).stat().st_ino
    assert f"{NAME} is already made" in assay("run", runnable, *RUN, "-o", out).stderr
    assay("run", runnable, *RUN, "-o", out, "--no-mmproj")
    assert (contents(out), (out / NAME).stat().st_ino) == (first, inode)
    (out / NAME).unlink()
    assay("run", runnable, *RUN, "-o", out)
    assert contents(out) == first

    edit_json(runnable / "preprocessor_config.json", image_mean=[0, 0, 0])
    assay("run", runnable, *RUN, "-o", out)
    assert read(out / NAME)[0]["clip.vision.image_mean"][1] == [0, 0, 0]
    assert_listed(out)


def test_run_keeps_a_projector_that_was_changed(runnable, tmp_path):
    out = tmp_path / "out"
    assay("run", runnable, *RUN, "-o", out)
    original = (out / NAME).read_bytes()
    assay("edit", out / NAME, "--in-place", "--set", f"general.description={'long ' * 20}")
    edited = (out / NAME).read_bytes()
    assert_listed(out)
    assay("run", runnable, *RUN, "-o", out)
    assert (out / NAME).read_bytes() == edited != original
    assert_listed(out)

    (out / NAME).write_bytes(b"mine")
    assert (
        f"{NAME} is not as assay wrote it"
        in assay("run", runnable, *RUN, "-o", out, status=2).stderr
    )
    assay("run", runnable, *RUN, "-o", out, "--no-mmproj")
    assert (out / NAME).read_bytes() == b"mine"
    assert "mmproj" not in card(out) + (out / "SHA256SUMS").read_text()
    assay("run", runnable, *RUN, "-o", out, "--force")
    assert (out / NAME).read_bytes() == original


def test_the_projector_takes_only_the_general_edits_of_a_run(runnable, tmp_path):
    edits = ("general.license=mit", "general.basename=Heron", "tokenizer.chat_template=x")
    flags = [word for edit in edits for word in ("--set", edit)]
    assay("run", runnable, *RUN, *flags, "--split-max-tensors", 20, "-o", tmp_path / "out")
    keys = read(tmp_path / "out/mmproj-Heron-4B-it-BF16.gguf")[0]
    assert keys["general.license"][1] == "mit"
    assert "tokenizer.chat_template" not in keys


def test_a_run_in_tasks_has_the_same_folder(runnable, tmp_path):
    assay("run", runnable, *RUN, "-o", tmp_path / "whole")
    for task in ("prepare:0", "make:0", "report:0"):
        assay("run", runnable, *RUN, "-o", tmp_path / "tasks", "--task", task)
    assert contents(tmp_path / "tasks") == contents(tmp_path / "whole")
    assert_listed(tmp_path / "tasks")


@pytest.mark.parametrize("fault", ["settings", "weights"])
def test_run_says_why_there_is_no_projector(runnable, tmp_path, fault):
    out, name = tmp_path / "out", "vision_tower.post_layernorm.bias"
    if fault == "settings":
        (runnable / "preprocessor_config.json").write_text("{")
    else:
        projectors.change_tensors(runnable, lambda tensors: tensors | {name: tensors[name] / 0})
    assert "note: no projector is written: " in assay("run", runnable, *RUN, "-o", out).stderr
    reason = card(out).split("no projector was written: ")[1].splitlines()[0]
    assert ("preprocessor_config.json" if fault == "settings" else "v.post_ln.bias") in reason
    assert "pipeline_tag: text-generation" in card(out)
    assert not list(out.rglob("*mmproj*"))
    assert str(tmp_path) not in card(out) + (out / "report.json").read_text()


@pytest.mark.parametrize("targets,written", [("gate_proj", True), ("gate_proj|fc1", False)])
def test_an_adapter_gets_its_bases_projector_only_if_it_leaves_that_alone(
    runnable, tmp_path, targets, written
):
    adapt(runnable, tmp_path / "tuned", targets)
    assay("run", tmp_path / "tuned", *RUN, "-o", tmp_path / "out")
    assert bool(list(tmp_path.glob("out/mmproj*"))) == written
    assert ("the adapter changes tensors for images" in card(tmp_path / "out")) != written


def serve(hub, folder):
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_download_has_the_processors_config(hub, runnable, tmp_path):
    serve(hub, runnable)
    assay("run", "hf:me/tiny@main", *RUN, "-o", tmp_path / "out")
    path = convert("hf:me/tiny", tmp_path / "p.gguf")
    assert path.read_bytes() == (tmp_path / "out/mmproj-tiny-BF16.gguf").read_bytes()
    assert read(path)[0]["clip.vision.image_std"][1] == pytest.approx(projectors.DEVIATION)


def test_a_download_needs_no_text_family_and_is_refused_early(hub, own, tmp_path):
    folder = own("qwen3vl")  # which has no tokenizer
    edit_config(folder, "text_config.model_type", "unheard_of")
    serve(hub, folder)
    keys = read(convert("hf:me/tiny", tmp_path / "p.gguf"))[0]
    assert keys["general.source.repo_url"][1] == "https://huggingface.co/me/tiny"

    edit_config(folder, "vision_config.in_channels", 4)
    serve(hub, folder)
    hub.requests.clear()
    done = assay("convert", "hf:me/other", "--mmproj", "-o", tmp_path / "q.gguf", status=2)
    assert "in_channels = 4" in done.stderr
    assert not any(path.endswith(".safetensors") for _, _, path, _ in hub.requests)
