"""Files that are asked for by size."""

import json
import re

import files
import pytest
from tools import SAMPLE, SHORT, SIMULATED, assay, llama_ppl, refused, result

CALIBRATION = ("--calib", "sample", "-c", 64, "--calib-chunks", 8)


def sized(model, *flags, **options):
    return result("quantize", model, *CALIBRATION, *flags, **options)


@pytest.mark.parametrize("case", ["gpt2", "llama3", "granitemoe"])
def test_a_budget_is_kept_and_spent(converted, tmp_path, case):
    usual, expected = sized(converted(case), "-t", "Q4_0", "--dry-run")["bytes"], []
    for budget in (int(share * usual) for share in (0.85, 1, 1.2)):
        done = sized(converted(case), "--size", budget, "--dry-run")
        assert 0.99 * budget <= done["bytes"] <= budget
        expected.append(done["expected_kld"])
    assert expected[0] > expected[1] > expected[2] > 0
    sized(converted(case), "--size", budget, "-o", tmp_path / "out.gguf")
    assert (tmp_path / "out.gguf").stat().st_size == done["bytes"]
    assert 0.99 * 7.2 <= sized(converted(case), "--bpw", 7.2, "--dry-run")["bits_per_weight"] <= 7.2


@pytest.mark.parametrize(
    ("case", "mix"), [("llama3", "Q2_K"), ("llama3", "Q4_0"), ("granitemoe", "Q4_0")]
)
def test_a_size_beats_the_mix_of_that_size(converted, tmp_path, case, mix):
    model, exact = converted(case), ("--activations", "exact")
    budget = sized(model, "-t", mix, "-o", tmp_path / "mix")["bytes"]
    done = sized(model, "--size", budget, *exact, "-o", tmp_path / "size")
    both = result("kld", model, tmp_path / "mix", tmp_path / "size", *SHORT[:-1], 8)["candidates"]
    assert both[1]["kld_mean"] < both[0]["kld_mean"]
    assert done["expected_kld"] == pytest.approx(both[1]["kld_mean"], rel=0.5)


@pytest.mark.parametrize("effort", ["fast", "normal", "best"])
def test_the_recipe_makes_the_file_again(converted, tmp_path, effort):
    model, first, second = converted("llama"), tmp_path / "first.gguf", tmp_path / "second.gguf"
    recipe = sized(model, "--bpw", 3.3, "--effort", effort, "-o", first)["recipe"]
    assert recipe == str(tmp_path / "first.recipe")
    sized(model, "--recipe", recipe, "--effort", effort, "-o", second)
    assert first.read_bytes() == second.read_bytes()


def test_llama_cpp_reads_a_sized_file(converted, tmp_path):
    sized(converted("qwen3"), "--bpw", 3, "-o", tmp_path / "out")
    ours = result("ppl", tmp_path / "out", *SHORT, "--kv", "f32")["ppl"]
    assert llama_ppl(tmp_path / "out", SAMPLE, 64, 3) == pytest.approx(ours, rel=0.01)


def test_sensitivities_are_measured_once_and_again_if_damaged(converted, tmp_path):
    job = ("quantize", converted("llama"), *CALIBRATION, "--dry-run", "--json", "-", "--bpw")
    env = {"ASSAY_CACHE": str(tmp_path)}
    first = assay(*job, 3, env=env).stdout
    (kept,) = (tmp_path / "sensitivities").iterdir()
    written = kept.stat().st_ino
    assay(*job, 5, env=env)
    assert kept.stat().st_ino == written
    content = kept.read_bytes()
    kept.write_bytes(content[:-9])
    assert assay(*job, 3, env=env).stdout == first
    assert kept.read_bytes() == content
    assay(*job, 3, "--calib-chunks", 4, env=env)
    assert len(list(kept.parent.iterdir())) == 2


@pytest.mark.parametrize("env", [{}, {"ASSAY_SIM_NO_BACKWARD": "1"}])
def test_a_gpu_finds_the_same_sensitivities(converted, tmp_path, env):
    """Without a backward pass it measures each tensor's KLD, which gradients only estimate."""
    job = (converted("llama3"), "--bpw", 3, "--dry-run")
    gpu = sized(*job, program=SIMULATED, env={"ASSAY_CACHE": str(tmp_path), **env})
    assert gpu["expected_kld"] == pytest.approx(sized(*job)["expected_kld"], rel=0.1)


def test_rounded_activations_count_and_rules_stand(converted):
    job = (converted("gpt2"), "--bpw", 8, "--dry-run", "--tensor-type", "attn_qkv=Q4_1")
    usual, exact = sized(*job), sized(*job, "--activations", "exact")
    assert usual["expected_kld"] > exact["expected_kld"]
    assert {t["type"] for t in usual["tensors"] if "attn_qkv.weight" in t["name"]} == {"Q4_1"}


def test_run_takes_sizes_beside_mixes(converted, tmp_path):
    assay("run", converted("llama"), "-t", "Q4_0,3.5bpw,900K", *CALIBRATION, *SHORT, "-o", tmp_path)
    made = {f["type"]: f for f in json.loads((tmp_path / "report.json").read_text())["files"]}
    assert set(made) == {"Q4_0", "3.5bpw", "900K"}
    assert made["3.5bpw"]["bits_per_weight"] <= 3.5
    assert 891000 <= made["900K"]["bytes"] <= 900000
    assert len(set(files.types(tmp_path / made["900K"]["path"]).values())) > 2
    assert len(list(tmp_path.glob("*.recipe"))) == 3


def test_the_least_size_is_named_and_can_be_had(converted, tmp_path):
    job = ("quantize", converted("llama"), *CALIBRATION, "-o", tmp_path / "out.gguf")
    least = int(re.search(r"takes (\d+) bytes", assay(*job, "--size", 999, status=2).stderr)[1])
    refused("is too little", *job, "--size", least - 1)
    assert not list(tmp_path.iterdir())
    assert result(*job, "--size", least)["bytes"] == least


def test_impossible_requests_are_refused(converted, tmp_path):
    job = ("quantize", converted("llama"), *CALIBRATION, "-o", tmp_path / "out.gguf")
    refused("not both", *job, "--size", "1M", "--bpw", 3)
    refused("cannot go with a mix", *job, "--size", "1M", "-t", "Q4_0")
    for bits in ("nan", "-3", "3x"):
        refused("bits per weight", *job, "--bpw", bits)
    refused("--size", *job, "--size", "large")
    (tmp_path / "out.recipe").write_text("mine")
    refused("--force", *job, "--bpw", 3)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


FAST_ON_CPU = {"F32", "Q8_0", "Q6_K", "Q5_K", "Q5_0", "Q4_K", "Q4_0", "IQ4_NL", "IQ4_XS", "MXFP4"}
FAST_ON_CPU |= {"Q3_K", "Q2_K", "TQ2_0"}


def chosen(done):
    return {tensor["type"] for tensor in done["tensors"]}


def test_fast_on_cpu_keeps_to_those_types(converted):
    model, flags = converted("llama"), ("--dry-run", "--fast-on-cpu")
    free = sized(model, "--bpw", 3.2, "--dry-run")
    assert chosen(free) - FAST_ON_CPU and free["path"].endswith("IQ3_XXS_AUTO.gguf")
    fast = sized(model, "--bpw", 3.2, *flags)
    assert fast["path"].endswith("-3.2bpw-Q2_K_AUTO.gguf")
    assert 0.98 * 3.2 <= fast["bits_per_weight"] <= 3.2
    assert fast["expected_kld"] > free["expected_kld"]
    for done in (fast, sized(model, "--size", free["bytes"] * 3 // 2, *flags)):
        assert chosen(done) <= FAST_ON_CPU
    ruled = sized(model, "--bpw", 3.2, "--tensor-type", "attn_k=IQ3_S", *flags)
    assert chosen(ruled) - FAST_ON_CPU == {"IQ3_S"}
    refused("this model with --fast-on-cpu takes", "quantize", model, "--bpw", 1.9, *flags)
    refused("--fast-on-cpu needs --size", "quantize", model, "-t", "Q4_0", *flags)
    refused("--fast-on-cpu needs a size", "run", model, *SHORT, "-t", "Q4_0", *flags)


def test_fast_on_cpu_requantizes_a_slow_type_only_if_it_may(small, tmp_path):
    source, flags = tmp_path / "q5_1", ("--bpw", 7, "--dry-run", "--fast-on-cpu")
    assay("quantize", small(), "-t", "Q5_1", "--pure", "-o", source)
    assert "Q5_1" in chosen(sized(source, *flags))
    assert chosen(sized(source, *flags, "--allow-requantize")) <= FAST_ON_CPU


def test_fast_on_cpu_remakes_a_size_and_no_mix(small, tmp_path):
    job = ("run", small(), *SHORT, "-t", "Q4_0,6bpw", "--calib-chunks", 2, "-o", tmp_path)
    assay(*job)
    notes = assay(*job, "--fast-on-cpu").stderr
    assert "Q4_0 is already made" in notes
    assert "AUTO.gguf is replaced, since the recipe is not the same" in notes
    assert set(files.types(next(tmp_path.glob("*AUTO.gguf"))).values()) <= FAST_ON_CPU
    assert "--fast-on-cpu" in next(tmp_path.glob("*AUTO.recipe")).read_text()
