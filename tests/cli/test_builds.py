"""Verdicts on llama.cpp builds: real ones, and fakes that fail on purpose."""

from pathlib import Path

import files
import pytest
from tools import ASSAY, SAMPLE, SIMULATED, assay, llama, llama_folder, refused, result

TEXT = ("--text", "sample", "-c", 64, "--chunks", 4)


def verdicts(found):
    return "".join(chunk["verdict"][0] for chunk in found["chunks"])


@pytest.fixture
def model(quantized):
    return quantized("llama", "Q8_0")


@pytest.fixture
def fake(tmp_path, monkeypatch, quantized):
    monkeypatch.setenv("FAKE_ASSAY", str(ASSAY))
    monkeypatch.setenv("FAKE_WRONG_MODEL", str(quantized("llama", "IQ2_XS")))

    def make(fault):
        folder = tmp_path / "a $(build); with spaces" / fault
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "llama-perplexity").unlink(missing_ok=True)
        (folder / "llama-perplexity").symlink_to(Path(__file__).with_name("fake-llama-perplexity"))
        return folder

    return make


@pytest.mark.parametrize("ubatch", [(), ("-ub", 16)], ids=["default", "ub16"])
@pytest.mark.parametrize(
    "case,mix,kv",
    [
        ("llama", "F16", "f16"),
        ("llama3", "Q8_0", "q8_0"),
        ("qwen3", "Q4_K_M", "q4_0"),
        ("gpt2", "IQ4_XS", "q5_1/iq4_nl"),
        ("granitemoe", "Q5_0", "f16"),
    ],
)
def test_a_real_build_passes(quantized, case, mix, kv, ubatch):
    job = ("check", quantized(case, mix), *TEXT, "--kv", kv, "--llama-cpp", llama_folder())
    found = result(*job, "--", "-t", 1, *ubatch)
    assert found["verdict"] == "pass" and verdicts(found) == "oooo" and found["kld_mean"] > 0


def test_a_wrong_rope_base_fails_throughout(model):
    job = ("check", model, *TEXT, "--llama-cpp", llama_folder(), "--switch=--rope-freq-base 0")
    found = result(*job, "--switch", "A=1", "--", "-t", 1, "--rope-freq-base", 500, status=1)
    assert verdicts(found) == "cccc" and found["findings"][0]["cure"] == ["--rope-freq-base 0"]
    refused("invalid argument", *job, "--", "--no-such-flag")


def test_a_swapped_chunk_fails_alone(model, quantized, tmp_path):
    def write(source, name):
        flags = ("-f", SAMPLE, "-c", 64, "--chunks", 4, "-t", 1, "-ub", 16)
        llama("perplexity", "-m", source, *flags, "--save-all-logits", tmp_path / name)
        return (tmp_path / name).read_bytes()

    good, bad = write(model, "good"), write(quantized("llama", "IQ2_XS"), "bad")
    size = (len(good) - 20 - 4 * 4 * 64) // 4
    (tmp_path / "mixed").write_bytes(good[: -2 * size] + bad[-2 * size : -size] + good[-size:])
    assert verdicts(result("check", model, "--logits", tmp_path / "good")) == "oooo"
    refused("from a recording", "check", model, "--logits", tmp_path / "good", "--raw")
    for program, judge in ((ASSAY, "cpu"), (SIMULATED, "gpu")):
        job = ("check", model, "--logits", tmp_path / "mixed", "--baseline", 1)
        found = result(*job, program=program, status=1)
        assert verdicts(found) == "ooco" and found["chunks"][2]["judge"] == judge
    refused(
        "tokens differ", "check", quantized("qwen2", "Q8_0"), "--logits", tmp_path / "good", *TEXT
    )


def test_the_smallest_workaround_is_found(model, fake):
    switches = ("--switch", "FAKE_OTHER=1", "--switch=-fa off", "--switch", "FAKE_GRAPHS=0")
    job = ("check", model, *TEXT, "--llama-cpp", fake("wrong"))
    first = result(*job, *switches, status=1, env={"FAKE_GRAPHS": "1"})["findings"][0]
    assert first["cure"] == ["-fa off", "FAKE_GRAPHS=0"] and first["repeatable"]
    assert first["summary"].endswith("(3 of 3 runs); passes with -fa off and FAKE_GRAPHS=0")
    first = result(*job, "--switch=--unknown 1", status=1)["findings"][0]
    assert first["cure"] == [] and "no switch avoids it" in first["summary"]


def test_only_a_repeat_meets_a_flaky_build(model, fake):
    job = ("check", model, *TEXT, "--llama-cpp", fake("flaky"))
    assert result(*job)["verdict"] == "pass"
    first = result(*job, "--repeat", 3, status=1)["findings"][0]
    assert (first["repeatable"], first["bad_runs"], first["runs"]) == (False, 1, 3)


def test_a_static_build_decodes_too_and_is_told_what_it_lacks(model, fake):
    found = result("check", model, *TEXT, "--llama-cpp", fake("decoding"), status=1)
    assert verdicts(found) == "oooo" and found["findings"][0]["summary"].endswith(", in decoding")
    assert found["covered"][2] == "decoding, by KLD" and found["replay"] is None
    assert "-DBUILD_SHARED_LIBS=ON" in found["not_covered"][0]


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_a_crash_or_a_hang_keeps_the_finished_chunks(model, fake, fault):
    found = result("check", model, *TEXT, "--llama-cpp", fake(fault), "--timeout", 3, status=1)
    assert found["verdict"] == "incomplete" and verdicts(found) == "oonn"
    assert [(f["chunk"], f["cause"]) for f in found["findings"]] == [(2, fault)]
    job = ("kld", model, *TEXT, "--llama-cpp", fake("sound"), "--llama-cpp", fake(fault))
    refused(f"/{fault} ", *job, "--timeout", 3, status=1)


def test_the_cache_follows_the_flags(model, fake):
    job = ("check", model, *TEXT, "--llama-cpp", fake("sound"))
    found = result(*job, "--", "-ctk", "q4_0", "-ctv", "q4_0")
    assert (
        found["settings"]["kv"] == "q4_0"
        and found["chunks"] == result(*job, "--kv", "q4_0")["chunks"]
    )


@pytest.fixture
def config(tmp_path, monkeypatch):
    (tmp_path / "llama.cpp").mkdir()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return tmp_path / "llama.cpp" / "config.ini"


def test_settings_that_change_the_job_are_overridden(model, config):
    job = ("check", model, *TEXT, "--threads", 1, "--llama-cpp", llama_folder())
    plain = result(*job)["chunks"]
    env = {"LLAMA_ARG_CACHE_TYPE_K": "q4_0", "LLAMA_ARG_CACHE_TYPE_V": "q4_0"}
    env |= {"LLAMA_ARG_ROPE_FREQ_BASE": "500", "LLAMA_ARG_ROPE_SCALE": "4"}
    found = result(*job, env=env)
    assert found["chunks"] == plain and set(found["settings"]["llama_overridden"]) == env.keys()
    assert found["settings"]["llama_environment"].items() >= env.items()

    config.write_bytes(
        b"ctk = q4_0 ; small\r\noffline=true\r\n[other]\nlora = a.gguf\n[ * ]\nctk=q5_0\n"
        b"cache-type-v\t=  q4_0\n# ngl = 3\nLLAMA_ARG_ROPE_FREQ_BASE = 500\nrope-scale = 4\n"
        b"ppl-stride = 8\nescape = true\nyarn-attn-factor = 2\nhf-file = b.gguf\nchunks = 1"
    )
    found = result(*job)
    assert found["chunks"] == plain
    recorded = found["settings"]["llama_config"]
    assert (recorded["ctk"], recorded["cache-type-v"], len(recorded)) == ("q4_0", "q4_0", 10)
    assert recorded.keys() - found["settings"]["llama_overridden"] == {"offline"}
    found = result("kld", *job[1:], env=env)
    assert (
        found["candidates"][0]["check"] == "pass" and found["settings"]["llama_config"] == recorded
    )

    config.write_text("[*]\nlora = a.gguf\n")
    refused("config.ini sets lora", *job)


def test_other_settings_reach_the_build_and_secrets_stay_out(model, config):
    job = ("check", model, *TEXT, "--threads", 1, "--llama-cpp", llama_folder())
    config.write_text('hft = s3cret\napi-key = s3cret\nwebui-config = {"a": "s3cret"}\n')
    env = dict.fromkeys(["HF_TOKEN", "LLAMA_API_KEY", "OTHER"], "s3cret")
    env |= {"LLAMA_ARG_MODEL_URL": "http://me:s3cret@localhost/", "LLAMA_ARG_FLASH_ATTN": "off"}
    found = result(*job, env=env)
    assert "s3cret" not in str(found)
    assert found["settings"]["llama_environment"]["LLAMA_ARG_FLASH_ATTN"] == "off"
    assert found["chunks"] == result(*job, "--", "-fa", "off")["chunks"] != result(*job)["chunks"]


def test_the_cache_follows_every_spelling(model):
    job = ("check", model, *TEXT, "--threads", 1, "--llama-cpp", llama_folder())
    found = result(*job, "--", "--cache_type_k", "q4_0")
    assert found["settings"]["kv"] == "q4_0/f16" and found["verdict"] == "pass"
    refused("--ctx-size is set by assay", *job, "--switch", "LLAMA_ARG_CTX_SIZE=32")
    workaround = "LLAMA_ARG_ROPE_FREQ_BASE=0"
    found = result(*job, "--switch", workaround, "--", "--rope-freq-base", 500, status=1)
    assert found["findings"][0]["cure"] == [workaround]


def test_kld_says_which_build_is_wrong(model, fake):
    job = ("kld", model, *TEXT, "--llama-cpp", fake("sound"), "--llama-cpp", fake("wrong"))
    for flags in ((), ("--repeat", 2)):
        found = result(*job, *flags, status=1)
        assert [candidate["check"] for candidate in found["candidates"]] == ["pass", "fail"]
        assert found["conclusion"] == f"Wrong, by the baseline: {fake('wrong')}"
        assert found["comparisons"][0]["verdict"] == "better"
        between = found["between"][0]["kld_mean"]
        assert between == pytest.approx(found["candidates"][1]["kld_mean"], rel=0.1)


def test_two_builds_without_a_baseline(model, tmp_path):
    path = files.as_arcee(model, tmp_path / "arcee.gguf")
    job = ("kld", path, *TEXT, "--threads", 1, "--llama-cpp", llama_folder())
    refused("two builds could still be compared", *job)
    found = result(*job, "--llama-cpp", llama_folder(), "--max-kld", 0)
    assert "no baseline" in found["conclusion"] and len(found["candidates"][0]["chunks"]) == 4


def test_bad_requests(model, fake, checkpoint, tmp_path):
    job = ("check", model, *TEXT, "--llama-cpp", fake("sound"))
    refused("it cannot go on", "check", model, *TEXT, "--llama-cpp", fake("quit"))
    refused("tokens differ", "check", model, *TEXT, "--llama-cpp", fake("retokenize"))
    refused("llama-perplexity", "check", model, *TEXT, "--llama-cpp", tmp_path)
    refused("needs a GGUF file", "check", checkpoint("llama"), *job[2:])
    refused("-c is set by assay", *job, "--", "-c", 128)
    refused("NAME=VALUE or flags", *job, "--switch", "graphs")
    refused("turbo", *job, "--kv", "turbo4")
    refused("--parse-special does not go", *job, "--parse-special")
    refused("after --", *job, "stray")
    refused("--switch is for --llama-cpp", "check", model, "--switch", "A=1")
    assert "fails --max-kld" in assay(*job, "--max-kld", 1e-9, status=1).stderr
