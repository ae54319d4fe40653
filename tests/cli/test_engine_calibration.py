"""imatrix and quantize with --engine, against llama-imatrix and against our own engine."""

import json
import re
import subprocess

import family_cases
import files
import foreign
import numpy as np
import pytest
from test_engine import counting, stand_in, tiny  # noqa: F401 - a fixture
from test_imatrix import llama_imatrix, means
from test_probe import library, old, plant, today, vulkan  # noqa: F401 - fixtures
from tools import ROOT, SAMPLE, SHORT, SIMULATED, assay, llama_folder, long, refused, result

CALIBRATION = ("--calib", SAMPLE, "-c", 64, "--calib-chunks", 4)
TEST = ("--text", "sample", "-c", 96, "--chunks", 8)
EXACT = ("-fa", "off")
# With -ngl 0, Vulkan multiplies by copies of the weights, which the scheduler makes for each use.
ON_VULKAN = [pytest.param("vulkan", flags, marks=long) for flags in ((), ("-ngl", 0))]


def engine(*flags, folder=None):
    return ("--threads", 1, "--engine", folder or llama_folder(), "--", *flags)


def agreement(a, b):
    """For each matrix, the share of its weights that two files round alike."""
    return {
        name: np.mean(np.isclose(a[name], b[name], rtol=0.02)) for name in a if a[name].ndim > 1
    }


def assert_same_sums(found, expected, tolerance):
    """Outside the layers, llama-imatrix collects only the head."""
    assert expected and expected.keys() <= found.keys()
    assert not [name for name in found.keys() - expected.keys() if name.startswith("blk.")]
    for name, values in expected.items():
        gap = np.linalg.norm(found[name].ravel() - values.ravel())
        assert gap < tolerance * np.linalg.norm(values), name


@pytest.mark.parametrize("architecture", ["mamba", "qwen2moe", "starcoder2"])
def test_sums_equal_llama_imatrix(tiny, tmp_path, architecture):  # noqa: F811
    model, out = tiny(architecture), tmp_path / "ours.gguf"
    found = result("imatrix", model, *SHORT, "-o", out, *engine())
    assert found["chunk_count"] == 3 and found["settings"]["engine"]["folder"] == str(
        llama_folder()
    )
    theirs = llama_imatrix(model, tmp_path / "theirs.gguf", "--process-output", "-b", 64)
    assert_same_sums(means(out), means(theirs), 1e-4)


@pytest.mark.parametrize(
    "case",
    [
        "deepseek-v3",
        *(pytest.param(c, marks=long) for c in family_cases.FAMILIES if c != "deepseek-v3"),
    ],
)
def test_every_matrix_of_our_families_is_seen(converted, tmp_path, case):
    out = tmp_path / "ours.gguf"
    assay("imatrix", converted(case), *SHORT, "-o", out, *engine())
    theirs = llama_imatrix(converted(case), tmp_path / "theirs.gguf", "--process-output", "-b", 64)
    assert_same_sums(means(out), means(theirs), 1e-4)


@long
@pytest.mark.parametrize(
    "shape",
    [("--ffn", 9216), ("--family", "qwen3moe", "--ffn", 4608, "--experts", 3, "--experts-used", 2)],
)
def test_an_input_may_take_several_records(tmp_path, shape):
    """That of ffn_down has 36 MiB."""
    model, flags = tmp_path / "model.gguf", ("-b", 1024, "-ub", 1024)
    assay("synth", "--width", 64, "--vocab", 300, "--layers", 1, *shape, "-o", model)
    text = ("--text", "sample", "-c", 1024, "--chunks", 1)
    assay("imatrix", model, *text, "-o", tmp_path / "ours.gguf", *engine(*flags))
    theirs = llama_imatrix(
        model, tmp_path / "theirs.gguf", "--process-output", "-c", 1024, "--chunks", 1, *flags
    )
    found = means(tmp_path / "ours.gguf")
    assert shape[shape.index("--ffn") + 1] in {values.shape[-1] for values in found.values()}
    assert_same_sums(found, means(theirs), 1e-4)


@pytest.mark.parametrize(("backend", "placement"), [("today", ()), ("old", ()), *ON_VULKAN])
def test_every_build_and_back_end_shows_its_inputs(request, tiny, tmp_path, backend, placement):  # noqa: F811
    """Each chunk comes in two parts."""
    model = tiny("qwen2moe")
    flags = (*request.getfixturevalue(backend).flags, *placement, "-ub", 32)
    assay("imatrix", model, *SHORT, "-o", tmp_path / "ours.gguf", *engine(*flags))
    theirs = llama_imatrix(model, tmp_path / "theirs.gguf", "--process-output", "-b", 64, *flags)
    assert_same_sums(means(tmp_path / "ours.gguf"), means(theirs), 0.02)


@pytest.mark.parametrize(
    "case", ["llama", "granitemoe", "deepseek-v3", pytest.param("qwen35moe", marks=long)]
)
def test_hessians_are_our_engines(converted, tmp_path, case):
    """Other Hessians, even those of another chunk more, round many weights otherwise."""

    def make(*arguments):
        assay(
            "quantize", converted(case), "-t", "Q4_0", "-o", tmp_path / "out", "--force", *arguments
        )
        return files.decoded(tmp_path / "out")

    ours = make(*CALIBRATION)
    same = agreement(ours, make(*CALIBRATION, *engine(*EXACT)))
    other = agreement(ours, make(*CALIBRATION[:-1], 5))
    for name in same:
        assert 1 - same[name] <= 0.5 * (1 - other[name]), name


def test_the_model_samples_the_text_that_our_engine_would(converted, tmp_path):
    def make(*arguments):
        job = ("quantize", converted("llama"), "-t", "Q4_0", "-c", 32, "--calib-chunks", 3)
        assay(*job, "-o", tmp_path / "out", "--force", *arguments)
        return files.decoded(tmp_path / "out")

    ours = make()
    same, other = agreement(ours, make(*engine(*EXACT))), agreement(ours, make("--seed", 7))
    assert 1 - np.mean([*same.values()]) < 0.3 * (1 - np.mean([*other.values()]))


def test_a_model_whose_tokenizer_we_lack_samples_text_too(tmp_path):
    model = foreign.write(tmp_path / "model.gguf", "arcee", pre="chameleon")
    refused("chameleon", "tokenize", model, "--text", "sample")
    job = ("quantize", model, "-t", "Q4_0", "-c", 64, "--calib-chunks", 4)
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert result(*job, "--seed", seed, "-o", tmp_path / name, *engine())["effort"] == "normal"
    assert (
        files.stored(tmp_path / "a") == files.stored(tmp_path / "b") != files.stored(tmp_path / "c")
    )


def test_neither_passes_nor_uploads_change_a_byte(tiny, tmp_path):  # noqa: F811
    folder, runs = counting(tmp_path / "bin")
    job = ("quantize", tiny("qwen2moe"), "-t", "Q4_K_M", *CALIBRATION)
    tight = (*job, "-o", tmp_path / "tight", "--gpu-memory")
    refusal = assay(*tight, "1GiB", *engine(folder=folder), program=SIMULATED, status=3)
    assert not (folder / "runs").exists()
    least = re.search(r"at least (\d+) MiB", refusal.stderr)[1]

    assay(*job, "-o", tmp_path / "free", *engine(folder=folder), program=SIMULATED)
    assert len(runs()) == 3  # what must be kept, the groups, and the Hessians
    done = assay(*tight, f"{int(least) + 6}MiB", *engine(folder=folder), program=SIMULATED)
    passes = int(re.search(r"runs the text (\d+) times", done.stderr)[1])
    assert passes > 1 and len(runs()) == 3 + 2 + passes
    assert (tmp_path / "tight").read_bytes() == (tmp_path / "free").read_bytes()

    # The simulated GPU has the CPU's algebra, and gets its inputs as a real one does.
    assay(*job, "-o", tmp_path / "cpu", *engine())
    assert (tmp_path / "cpu").read_bytes() == (tmp_path / "free").read_bytes()


def test_a_size_is_priced_in_one_run_as_our_engine_prices_it(small, tmp_path):
    folder, runs = counting(tmp_path / "bin")
    job = ("quantize", small(), "--bpw", 6, *CALIBRATION)
    ours = result(*job, "-o", tmp_path / "ours")
    found = result(*job, "-o", tmp_path / "theirs", *engine(folder=folder))
    assert found["bits_per_weight"] <= 6
    assert found["expected_kld"] == pytest.approx(ours["expected_kld"], rel=0.1)
    klds = result("kld", small(), tmp_path / "ours", tmp_path / "theirs", *TEST)["candidates"]
    assert klds[1]["kld_mean"] < 1.15 * klds[0]["kld_mean"]
    # The groups and the Hessians, for the probes and for the file; and the probes themselves.
    assert len(runs()) == 5
    assay(*job, "-o", tmp_path / "again", *engine(folder=folder))
    assert len(runs()) == 5 + 2


@pytest.mark.parametrize(
    ("backend", "placement"), [("old", ()), ("old", ("--no-mmap",)), *ON_VULKAN]
)
def test_every_build_and_back_end_substitutes_weights(request, small, backend, placement):
    """A weight that was not put in place, or not restored, would change the expected KLD."""
    job = ("quantize", small(layers=1), "--bpw", 6, *CALIBRATION[:-1], 2, "--dry-run")
    found = result(*job, *engine(*request.getfixturevalue(backend).flags, *placement))
    # Without gradients, our engine also substitutes each tensor.
    probed = result(*job, program=SIMULATED, env={"ASSAY_SIM_NO_BACKWARD": "1"})
    assert found["expected_kld"] == pytest.approx(probed["expected_kld"], rel=0.1)


@long
@pytest.mark.parametrize("architecture", ["mamba", "qwen2moe"])
def test_a_size_beats_the_mix_of_that_size(tiny, tmp_path, architecture):  # noqa: F811
    model, mix, sized = tiny(architecture), tmp_path / "mix", tmp_path / "sized"
    assay("quantize", model, "-t", "Q2_K", *CALIBRATION, "-o", mix, *engine())
    assay("quantize", model, "--size", mix.stat().st_size, *CALIBRATION, "-o", sized, *engine())
    assert sized.stat().st_size <= mix.stat().st_size
    klds = result("kld", model, mix, sized, *TEST, *engine())["candidates"]
    assert klds[1]["kld_mean"] < klds[0]["kld_mean"]


def test_what_llama_cpp_needs_in_f32_stays_so(tiny, tmp_path):  # noqa: F811
    out = tmp_path / "out"
    assay("quantize", tiny("mamba"), "-t", "IQ2_XS", *CALIBRATION, "-o", out, *engine())
    types = files.types(out)
    assert types["blk.0.ssm_in.weight"] == "IQ2_XS"
    assert {types[f"blk.0.{name}"] for name in ("ssm_conv1d.weight", "ssm_a", "ssm_d")} == {"F32"}
    assert np.isfinite(result("ppl", out, *SHORT, *engine())["ppl"])


@pytest.mark.parametrize("types", [("-t", "Q4_0"), pytest.param(("--bpw", 16), marks=long)])
def test_the_build_shows_what_a_newer_architecture_needs_in_f32(tiny, tmp_path, types):  # noqa: F811
    source, newer = ROOT / "tests" / "cli" / "new_architecture.c", tmp_path / "newer.so"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", newer], check=True)
    env, out = {"LD_PRELOAD": str(newer)}, tmp_path / "out"
    done = assay(
        "quantize",
        tiny("arcee", "F32"),
        *types,
        *CALIBRATION,
        "-o",
        out,
        *engine("--no-repack"),
        env=env,
    )
    assert "2 tensor(s) otherwise than as matrices, the first blk.0.ffn_up.weight" in done.stderr
    found = files.types(out)
    assert found["blk.1.ffn_up.weight"] == "F32" != found["blk.1.ffn_down.weight"]
    assert np.isfinite(result("ppl", out, *SHORT, *engine("--no-repack"), env=env)["ppl"])
    assay("ppl", tiny("arcee", "Q4_0"), *SHORT, *engine("--no-repack"), env=env, status=3)


@long
def test_run_resumes_after_the_last_pass_that_was_finished(tiny, tmp_path):  # noqa: F811
    """The build's eighth run fails. Five come before the first pass of the Hessians."""
    count, program = tmp_path / "count", llama_folder() / "llama-perplexity"
    script = f'echo >> "{count}"; [ $(wc -l < "{count}") != 8 ] && exec "{program}" "$@"'
    folder = stand_in(tmp_path / "bin", script)
    job = ("run", tiny("qwen2moe"), "-t", "Q4_0", *SHORT, *CALIBRATION[:2], *CALIBRATION[4:])
    small_gpu = ("quantize", tiny("qwen2moe"), "-t", "Q4_0", "--gpu-memory", "1GiB", "-o", count)
    refusal = assay(*small_gpu, *engine(), program=SIMULATED, status=3)
    limit = int(re.search(r"at least (\d+) MiB", refusal.stderr)[1]) + 6
    tight = (*job, "--gpu-memory", f"{limit}MiB", "-o", tmp_path / "tight", *engine(folder=folder))
    assert "ended early" in assay(*tight, program=SIMULATED, status=2).stderr
    assert not list((tmp_path / "tight").glob("*Q4_0.gguf"))
    assert "tensors are finished" in assay(*tight, program=SIMULATED).stderr
    assay(*job, "-o", tmp_path / "free", *engine(folder=folder), program=SIMULATED)
    [resumed], [free] = ((tmp_path / name).glob("*Q4_0.gguf") for name in ("tight", "free"))
    assert resumed.read_bytes() == free.read_bytes()


def test_run_remakes_a_file_for_another_engine(small, tmp_path):
    def make(*arguments):
        assay(
            "run",
            small(),
            "-t",
            "Q4_0",
            *SHORT,
            *CALIBRATION[:2],
            "--calib-chunks",
            2,
            "-o",
            tmp_path,
            *arguments,
        )
        path = json.loads((tmp_path / "report.json").read_text())["files"][0]["path"]
        return (tmp_path / path).stat().st_mtime_ns

    first = make(*engine())
    assert make(*engine()) == first
    assert len({first, make(*engine(*EXACT)), make()}) == 3


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("with --engine, use --effort normal", ("quantize", "-t", "Q4_0", "--effort", "best")),
        ("--device", ("imatrix", "--text", "sample", "--device", "cpu")),
        ("--engine", ("imatrix", "--merge")),
    ],
)
def test_refusals_come_before_any_work(small, tmp_path, words, arguments):
    folder, _ = counting(tmp_path / "bin")
    refused(words, *arguments, small(), "-o", tmp_path / "out", *engine(folder=folder))
    assert not (folder / "runs").exists() and not (tmp_path / "out").exists()


def test_other_refusals(tiny, imatrix, converted, tmp_path):  # noqa: F811
    out = ("-o", tmp_path / "out")
    given = ("quantize", converted("llama"), "-t", "Q4_0", "--imatrix", imatrix("llama"))
    refused("cannot go with --imatrix", *given, *out, *engine())
    again = ("quantize", tiny("arcee", "Q4_0"), "--bpw", 3, "--allow-requantize", *CALIBRATION)
    refused("cannot price it", *again, *out, *engine())
    refused("--engine", "quantize", tiny("arcee"), "-t", "Q4_0", *CALIBRATION, *out)


@pytest.mark.parametrize(
    "job",
    [
        ("imatrix", *SHORT),
        ("quantize", "-t", "Q4_0", *CALIBRATION),
        ("quantize", "--bpw", 4, *CALIBRATION),
    ],
)
def test_a_build_that_dies_leaves_nothing(tiny, tmp_path, plant, job):  # noqa: F811
    fault = plant("MUL_MAT", "blk.1.ffn_up", "crash")
    done = assay(*job, tiny("arcee"), "-o", tmp_path / "out", *engine(), env=fault, status=3)
    assert "died of signal" in done.stderr and "Its last lines" in done.stderr
    assert not list(tmp_path.iterdir())
