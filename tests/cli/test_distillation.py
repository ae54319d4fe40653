"""The last step of --effort best."""

import json

import files
import numpy as np
import pytest
from tools import SHORT, SIMULATED, assay, llama_ppl, long, result

CHUNKS = 256  # of 64 tokens: the fewest that are distilled on


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """Seeded words, since the sample text is too short."""

    def make(seed):
        chance = np.random.default_rng(seed)
        words = ("".join(chance.choice([*"etaoinshrd"], 4)) for _ in range(12000))
        path = tmp_path_factory.mktemp("words") / "words.txt"
        path.write_text(" ".join(words))
        return path

    return make


def best(model, calibration, path, *flags, mix="Q4_0", chunks=CHUNKS, context=64, **options):
    job = ("quantize", model, "-t", mix, "--pure", "--effort", "best", "--calib", calibration)
    more = ("-c", context, "--calib-chunks", chunks, "-o", path, "--json", "-", *flags)
    done = assay(*job, *more, **options)
    return json.loads(done.stdout), done.stderr


def test_it_lowers_the_kld_on_other_text(small, text, tmp_path):
    tuned, untuned = tmp_path / "tuned", tmp_path / "untuned"
    made, said = best(small(), text(1), tuned)
    found = made["distillation"]
    assert found["kept"] and "so it is kept" in said
    assert found["tokens"] == CHUNKS * 7 // 8 * 64
    assert 0 < found["held_out_kld_after"] < found["held_out_kld_before"]

    made, said = best(small(), text(1), untuned, chunks=CHUNKS - 1)
    assert "distillation" not in made and "needs at least 8 calibration chunks, and 16384" in said
    other = ("--text", text(2), "-c", 64, "--chunks", 100, "--score", "all")
    klds = [c["kld_mean"] for c in result("kld", small(), tuned, untuned, *other)["candidates"]]
    assert 0 < klds[0] < 0.98 * klds[1]
    assert klds[0] == pytest.approx(found["held_out_kld_after"], rel=0.2)
    assert files.types(tuned) == files.types(untuned)
    ours = result("ppl", tuned, "--text", text(2), "-c", 64, "--chunks", 3)["ppl"]
    assert llama_ppl(tuned, text(2), 64, 3) == pytest.approx(ours, rel=0.02)


@long
def test_it_is_left_out_if_held_out_text_loses(small, text, tmp_path):
    """The one quantized matrix matters so little that Adam's few steps do more harm."""

    def weaken(_, tensors):
        tensors["blk.0.ffn_down.weight"] = tensors["blk.0.ffn_down.weight"] / 500

    source, path = files.rewrite(small(), tmp_path / "source", weaken), tmp_path / "a"
    one = ("--tensor-type", "blk.0.ffn_down=Q5_1")
    made, said = best(source, text(1), path, *one, mix="F32", chunks=32, context=512)
    found = made["distillation"]
    assert not found["kept"] and "so it is left out" in said
    assert found["held_out_kld_after"] > 2 * found["held_out_kld_before"]
    assert files.stored(path)["output_norm.weight"] == files.stored(small())["output_norm.weight"]


@long
def test_run_keeps_it_and_the_card_says_so(small, text, tmp_path):
    job = ("run", small(), "-t", "Q4_0,Q8_0", "--effort", "best", "--calib", text(1), *SHORT)
    tuned, eight = result(*job, "--calib-chunks", CHUNKS, "-o", tmp_path)["files"]
    assert tuned["distillation"]["kept"] and "distillation" not in eight
    assert "In Q4_0, the blocks' scales and the norms" in (tmp_path / "README.md").read_text()


@long
def test_a_rotated_file_is_distilled_too(small, text, tmp_path):
    found = best(small(), text(1), tmp_path / "a", "--hadamard")[0]["distillation"]
    other = ("--text", text(2), "-c", 64, "--chunks", 100, "--score", "all")
    kld = result("kld", small(), tmp_path / "a", *other)["candidates"][0]["kld_mean"]
    assert found["kept"] and kld == pytest.approx(found["held_out_kld_after"], rel=0.2)


@long
def test_threads_and_edits_change_no_weight(small, text, tmp_path):
    best(small(), text(1), tmp_path / "a", "--threads", 1)
    best(small(), text(1), tmp_path / "b", "--threads", 3, "--set", "llama.rope.freq_base=50")
    assert files.stored(tmp_path / "a") == files.stored(tmp_path / "b")


def test_a_gpu_repeats_the_text(small, text, tmp_path):
    found = best(small(), text(1), tmp_path / "a", program=SIMULATED)[0]["distillation"]
    assert found["kept"] and found["tokens"] == 5 * CHUNKS * 7 // 8 * 64
    other = ("--text", text(2), "-c", 64, "--chunks", 100, "--score", "all")
    kld = result("kld", small(), tmp_path / "a", *other)["candidates"][0]["kld_mean"]
    assert kld == pytest.approx(found["held_out_kld_after"], rel=0.2)
