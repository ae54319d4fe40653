"""ppl and kld with --engine, against llama-perplexity and against our own engine."""

import functools
import json
import os
import re
import shlex
from pathlib import Path

import foreign
import pytest
from oracles import by_chunk
from test_probe import build, library, old, plant, today, vulkan  # noqa: F401 - fixtures
from tools import QUICK, SAMPLE, assay, llama, llama_folder, llama_ppl, long, refused, result

TEXT = ("--text", SAMPLE, "-c", 64, "--chunks", 5, "--threads", 1)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A foreign model in F16, or in another mix. Tests must not change it."""
    folder = tmp_path_factory.mktemp("foreign")

    @functools.cache
    def make(architecture, mix=None):
        if not mix:
            return foreign.write(folder / f"{architecture}.gguf", architecture)
        path = folder / f"{architecture}-{mix}.gguf"
        assay("quantize", make(architecture), "-t", mix, "-o", path)
        return path

    return make


def on_build(command, *arguments, flags=(), text=TEXT, **options):
    return result(command, *arguments, *text, "--engine", llama_folder(), "--", *flags, **options)


def stand_in(folder, script):
    """A build whose llama-perplexity is a shell script."""
    folder.mkdir()
    (folder / "llama-perplexity").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "llama-perplexity").chmod(0o755)
    return folder


def counting(folder):
    """Today's build, and a function that names the model of each of its runs so far."""
    log, program = folder / "runs", llama_folder() / "llama-perplexity"
    script = f'echo "$2" >> {shlex.quote(str(log))}; exec {shlex.quote(str(program))} "$@"'
    return stand_in(folder, script), lambda: [Path(m).name for m in log.read_text().splitlines()]


def their_kld(base, candidate, logits, *flags):
    """llama-perplexity's mean KLD, which it prints with six decimals."""
    common = ("-c", 64, "-t", 1, "--no-warmup", "--kl-divergence-base", logits, *flags)
    if not logits.exists():
        llama("perplexity", "-m", base, "-f", SAMPLE, "--chunks", 5, *common)
    text = llama("perplexity", "-m", candidate, "--kl-divergence", *common).stdout
    found = re.search(r"Mean +KLD: +([\d.]+)", text)
    assert found, text
    return float(found[1])


def cache_files():
    return list(Path(os.environ["ASSAY_CACHE"]).glob("*scratch*"))


@pytest.mark.parametrize("architecture", ["mamba", "phi2"] if QUICK else foreign.ARCHITECTURES)
def test_figures_are_llama_perplexitys(tiny, tmp_path, architecture):
    base, candidate = tiny(architecture), tiny(architecture, "Q4_0")
    refused("add --engine BINDIR", "ppl", base, *TEXT)
    found = on_build(
        "kld", base, candidate, "--kv", "f32", "--base-kv", "f32", flags=("-fa", "off")
    )
    assert found["base"]["ppl"] == pytest.approx(llama_ppl(base, SAMPLE, 64, 5), rel=1e-5)
    exact = ("-fa", "off", "-ctk", "f32", "-ctv", "f32")
    expected = their_kld(base, candidate, tmp_path / "logits", *exact)
    assert expected > 1e-3
    assert found["candidates"][0]["kld_mean"] == pytest.approx(expected, rel=1e-3)
    assert ("remade_gap" in found["base"]) == (architecture != "phi2")
    assert cache_files() == []


@long
def test_every_build_and_back_end(build, tiny, tmp_path):  # noqa: F811
    """The remade logits lack the noise of a head that sums in fp16, as Vulkan's does."""
    base, candidate = tiny("mamba"), tiny("mamba", "Q4_0")
    found = on_build("kld", base, candidate, flags=build.flags)
    expected = their_kld(base, candidate, tmp_path / "logits", *build.flags)
    assert found["candidates"][0]["kld_mean"] == pytest.approx(expected, rel=2e-3)
    assert 0 < found["base"]["remade_gap"] < (0.02 if build.backend == "Vulkan0" else 1e-4)


def test_settings_say_which_engine(tiny):
    found = on_build("ppl", tiny("arcee"), flags=("-ub", 32))
    engine = found["settings"]["engine"]
    assert (engine["folder"], engine["flags"]) == (str(llama_folder()), ["-ub", "32"])
    assert (found["activations"], found["kv_bytes_per_token"]) == ("llama.cpp", None)
    other = on_build("ppl", tiny("arcee"), "--engine-flag=-ub", "--engine-flag=16")
    assert other["settings"]["engine"]["fingerprint"] != engine["fingerprint"]
    shown = assay("ppl", tiny("arcee"), *TEXT, "--engine", llama_folder()).stdout
    assert "llama.cpp itself" in shown and "imitation" not in shown


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ((), ("-ub", 24)),
        (("--score", "all"), ("-b", 128)),
        (("--stride", 40), ("-b", 48)),
        (("--shard", "1/2"), ()),
    ],
)
def test_protocols_agree_with_our_engine(converted, tmp_path, options, flags):
    """Gemma 2 has capped logits. With --stride, the last chunk is short."""
    text = tmp_path / "text"
    text.write_text(SAMPLE.read_text()[:700])
    job = ("--text", text, "-c", 64, "--threads", 1, "--kv", "f32", "--base-kv", "f32", *options)
    model = converted("gemma2")
    ours = result("kld", model, model, *job)
    found = on_build("kld", model, model, flags=("-fa", "off", *flags), text=job)
    assert "engine" not in ours["settings"] and 0 < found["base"]["remade_gap"] < 1e-3
    assert by_chunk(found["base"], "index") == by_chunk(ours["base"], "index")
    for theirs in (found["base"], found["candidates"][0]):
        assert by_chunk(theirs) == pytest.approx(by_chunk(ours["base"]), rel=2e-3)
    assert found["candidates"][0]["kld_mean"] < 1e-6


def test_a_checkpoint_is_written_out_for_the_build(checkpoint, converted):
    found = on_build("ppl", checkpoint("llama"))
    assert found["ppl"] == pytest.approx(on_build("ppl", converted("llama"))["ppl"], rel=1e-2)
    assert cache_files() == []


@pytest.mark.parametrize(("architecture", "base_runs"), [("command-r", 1), ("phi2", 1 + 3)])
def test_the_base_runs_once_if_its_head_is_plain(tiny, tmp_path, architecture, base_runs):
    folder, runs = counting(tmp_path / "build")
    base, ladder = tiny(architecture), [tiny(architecture, m) for m in ("Q8_0", "Q4_0", "Q2_K")]
    found = result("kld", base, *ladder, *TEXT, "--engine", folder)
    assert runs().count(base.name) == base_runs and len(runs()) == base_runs + 3
    alone = on_build("kld", base, ladder[2])["candidates"][0]
    assert found["candidates"][2]["kld_mean"] == alone["kld_mean"]


@pytest.mark.parametrize("mix", [None, "BF16", "Q8_0", "Q6_K"])
def test_saved_runs_have_the_builds_logits(tiny, tmp_path, mix):
    """The build rounds the head's input in another way for each of these types."""
    model, run, logits = tiny("arcee", mix), tmp_path / "run", tmp_path / "logits"
    on_build("ppl", model, "--save", run, "--save-logits", logits)
    for recording in (run, logits):
        found = on_build("kld", recording, model, text=("--threads", 1))
        assert found["candidates"][0]["kld_mean"] < 1e-6
    assert result("kld", run, run)["base"]["remade_gap"] < 1e-3


def test_a_base_is_known_by_the_builds_flags_too(tiny, tmp_path):
    base, candidate, run = tiny("arcee"), tiny("arcee", "Q4_0"), tmp_path / "run"
    other = ("--rope-freq-base", 500)
    on_build("ppl", base, "--save", run, flags=other)
    plain = on_build("kld", base, candidate)["base"]["identity"]
    changed = on_build("kld", base, candidate, flags=other)["base"]["identity"]
    assert changed != plain
    assert on_build("kld", run, candidate, text=("--threads", 1))["base"]["identity"] == changed


def test_a_shard_has_the_wholes_figures(tiny, tmp_path):
    """The base's own saved run holds only the shard, and the candidate's holds every chunk."""
    base, run = tiny("arcee"), tmp_path / "run"
    on_build("ppl", tiny("arcee", "Q4_0"), "--save", run)
    whole = on_build("kld", base, run)["candidates"][0]
    shard = on_build("kld", base, run, "--shard", "1/2")["candidates"][0]
    assert by_chunk(shard, "kld_mean") == pytest.approx(by_chunk(whole, "kld_mean")[2:], rel=1e-3)


def test_other_heads_cannot_be_saved(tiny, tmp_path, plant):  # noqa: F811
    job = (*TEXT, "--save", tmp_path / "run", "--engine", llama_folder())
    refused("more than one matrix times its input, so --save cannot", "ppl", tiny("phi2"), *job)
    wrong = plant("MUL_MAT", "result_output", by=0.1)
    refused("away from those of its head", "ppl", tiny("arcee"), *job, env=wrong)
    assert list(tmp_path.iterdir()) == []


def test_the_build_tokenizes_where_we_cannot(tmp_path):
    model = foreign.write(tmp_path / "model.gguf", "arcee", pre="chameleon")
    refused("chameleon", "tokenize", model, "--text", SAMPLE)
    exact, logits = ("-fa", "off"), tmp_path / "logits"
    found = on_build("ppl", model, "--kv", "f32", flags=exact)
    assert found["ppl"] == pytest.approx(llama_ppl(model, SAMPLE, 64, 5), rel=1e-5)
    llama_ppl(model, SAMPLE, 64, 5, "--kl-divergence-base", logits)
    against = on_build("kld", logits, model, "--kv", "f32", flags=exact, text=("--threads", 1))
    assert against["candidates"][0]["kld_mean"] < 1e-6
    assert on_build("kld", model, "--kv", "q4_0")["candidates"][0]["kld_mean"] > 1e-4


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("--activations does not go with --engine", ("--activations", "llama-cpu")),
        ("--ubatch does not go with --engine", ("--ubatch", 8)),
        ("turbo caches", ("--kv", "turbo4")),
        ("chosen by --kv", ("--", "-ctk", "q8_0")),
        ("-c is set by assay", ("--", "-c", 32)),
        ("does not go with --llama-cpp", ("--llama-cpp", "elsewhere")),
    ],
)
def test_refusals_come_before_any_work(small, tmp_path, words, arguments):
    folder = stand_in(tmp_path / "build", "exit 9")
    refused(words, "kld", small(), small(), *TEXT, "--engine", folder, *arguments)


def test_flags_of_the_engine_need_one(small, tmp_path):
    refused("--engine-flag does not go with", "ppl", small(), "--engine-flag=-ub")
    refused("--timeout does not go with", "ppl", small(), "--timeout", 5)
    refused("has no llama-perplexity; give the folder", "ppl", small(), "--engine", tmp_path)
    refused("No such file", "ppl", small(), "--engine", tmp_path / "absent")


def test_a_checkpoint_of_another_family_gets_the_two_commands(tmp_path):
    config = {"model_type": "mamba", "architectures": ["MambaForCausalLM"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    commands = "convert_hf_to_gguf.py FOLDER --outfile model.gguf, and then assay run model.gguf"
    refused(f"{commands} --engine BINDIR -o DIR\n", "run", tmp_path, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_build_that_refuses_says_why(tmp_path, tiny):
    model = tmp_path / "model.gguf"
    assay("edit", tiny("arcee"), "--remove", "arcee.block_count", "-o", model)
    refused("arcee.block_count", "ppl", model, *TEXT, "--engine", llama_folder())
    refused("--bogus", "ppl", tiny("arcee"), *TEXT, "--engine", llama_folder(), "--", "--bogus")
    static = stand_in(tmp_path / "static", "echo one; echo two")
    words = "BUILD_SHARED_LIBS=ON. Its last lines: one | two"
    refused(words, "ppl", tiny("arcee"), *TEXT, "--engine", static, status=3)


def test_the_reason_is_kept_when_the_log_falls_behind(tmp_path, tiny, plant):  # noqa: F811
    """llama.cpp exits without waiting for the thread that prints its log."""
    model, env = tmp_path / "model.gguf", plant("", "", "slow-log")
    assay("edit", tiny("arcee"), "--remove", "arcee.block_count", "-o", model)
    refused("unable to load model\n", "ppl", model, *TEXT, "--engine", llama_folder(), env=env)


@pytest.mark.parametrize(("how", "words"), [("crash", "died of signal"), ("hang", "stood still")])
def test_a_build_that_stops_halfway_leaves_nothing(tiny, tmp_path, plant, how, words):  # noqa: F811
    """Two batches of two chunks go well, and the fifth chunk does not."""
    outputs = ("--save", tmp_path / "run", "--save-logits", tmp_path / "logits")
    engine = ("--timeout", 3, "--engine", llama_folder(), "--", "-b", 128)
    fault = plant("MUL_MAT", "blk.0.ffn_up", how, tokens=64)
    done = assay("ppl", tiny("arcee"), *TEXT, *outputs, *engine, status=3, env=fault)
    assert words in done.stderr and "Its last lines: " in done.stderr and done.stdout == ""
    assert "you must provide" not in done.stderr and list(tmp_path.iterdir()) == []
