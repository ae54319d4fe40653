"""libassay gives the program's files and figures."""

import ctypes
import json
import math

import pytest
from tools import ASSAY, SHORT, assay, result


class Job:
    def __init__(self):
        self.library = ctypes.CDLL(ASSAY.parent / ".libs" / "libassay.so")
        kinds = {"new": ctypes.c_void_p, "figure": ctypes.c_double}
        for name, kind in (kinds | dict.fromkeys(["json", "error"], ctypes.c_char_p)).items():
            getattr(self.library, f"assay_job_{name}").restype = kind
        self.handle = ctypes.c_void_p(self.library.assay_job_new())

    def __call__(self, name, *words):
        words = [None if word is None else str(word).encode() for word in words]
        return getattr(self.library, f"assay_job_{name}")(self.handle, *words)


@pytest.fixture
def job():
    made = Job()
    for name, value in {"device": "cpu", "text": "sample", "ctx": 64, "chunks": 3}.items():
        assert made("set", name, value) == 0
    yield made
    made("free")


def test_files_and_figures_are_the_programs(job, small, tmp_path):
    ours, theirs = tmp_path / "library.gguf", tmp_path / "program.gguf"
    assert job("quantize", small(), "Q4_0", ours) == 0
    written = result("quantize", small(), "-t", "Q4_0", "-o", theirs)
    assert ours.read_bytes() == theirs.read_bytes()
    assert job("figure", "bytes") == ours.stat().st_size
    assert job("figure", "bits_per_weight") == written["bits_per_weight"]

    assert job("set", "kv", "bf16") == 0 and job("measure", ours, small()) == 0
    expected = result("kld", small(), theirs, *SHORT, "--kv", "bf16")["candidates"][0]
    for name in ("ppl", "ppl_se", "kld_mean", "kld_p99", "same_top"):
        assert job("figure", name) == json.loads(job("json"))[name] == expected[name] > 0
    assert job("set", "kv", None) == 0 and job("measure", ours, None) == 0
    assert job("figure", "ppl") == result("ppl", theirs, *SHORT)["ppl"]
    assert math.isnan(job("figure", "kld_mean")) and job("error") == b""


def test_force_is_a_boolean(job, small, tmp_path):
    out = tmp_path / "out.gguf"
    outcomes = {
        b"": ["true", "True", "1", "YES", "on"],
        b"exists": ["false", "False", "0", "no", "OFF", None],
        b"force takes true or false": ["", "maybe", "2", "None", " true"],
    }
    for message, values in outcomes.items():
        for value in values:
            out.write_text("mine")
            assert job("set", "force", value) == (2 if b"takes" in message else 0)
            assert job("quantize", small(), "Q8_0", out) == (2 if message else 0), value
            assert message in job("error") and (out.read_bytes() == b"mine") == bool(message)


def test_bad_settings_and_inputs_as_outputs_are_refused(job, small, tmp_path):
    assert job("set", "colour", "red") == 2 and b"no setting 'colour'" in job("error")
    model = tmp_path / "m.gguf"
    assay("synth", "-o", model)
    assert job("set", "force", "true") == 0
    assert job("quantize", model, "Q8_0", model) == 2 and b"also an input" in job("error")
    assert job("set", "ctx", "many") == 2
    assert job("measure", small(), None) == 2 and b"ctx" in job("error") and job("json") is None
