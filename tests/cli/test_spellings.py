"""Files as people really save them give the clean file's result."""

import json
import re

import files
import pytest
from tools import SAMPLE, SHORT, assay, contents, edit_json, refused, result

SAVINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank": lambda text: ("\n" + text.replace("\n", " \t\n\n") + "\n").encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_checkpoints_files(own_checkpoint, converted, tmp_path, saving):
    folder = own_checkpoint("qwen2")
    for path in folder.glob("*.json"):
        path.write_bytes(SAVINGS[saving](json.dumps(json.loads(path.read_text()), indent=1)))
    assay("convert", folder, "-t", "F32", "-o", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == converted("qwen2").read_bytes()


@pytest.mark.parametrize("case", ["yarn", "gemma4", "deepseek-v3"])
def test_names_in_another_letter_case(own_checkpoint, converted, tmp_path, case):
    folder = own_checkpoint(case)
    for name, members in (("config", r"\w+"), ("tokenizer", "type")):
        path = folder / f"{name}.json"
        path.write_text(
            re.sub(rf'("{members}": )("\w+")', lambda m: m[1] + m[2].upper(), path.read_text())
        )
    assay("convert", folder, "-t", "F32", "-o", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == converted(case).read_bytes()


@pytest.mark.parametrize("case", ["yarn", "gemma4", "deepseek-v3"])
def test_numbers_and_flags_in_quotes(own_checkpoint, converted, tmp_path, case):
    folder = own_checkpoint(case)
    count = 0
    for path in (folder / "config.json", folder / "generation_config.json"):
        bare = r"(?m)(?<= )(-?\d[\d.e+-]*|true|false)(?=,?$)"
        text, found = re.subn(bare, r'"\1"', path.read_text())
        path.write_text(text)
        count += found
    assay("convert", folder, "-t", "F32", "-o", tmp_path / "out")
    assert count > 10 and (tmp_path / "out").read_bytes() == converted(case).read_bytes()


@pytest.mark.parametrize("case", ["gpt2", "gemma4", "deepseek-v3"])
def test_a_configs_flags_as_python_spells_them(own_checkpoint, converted, tmp_path, case):
    path = own_checkpoint(case) / "config.json"
    flags = {k: str(v) for k, v in json.loads(path.read_text()).items() if isinstance(v, bool)}
    edit_json(path, **flags)
    assay("convert", path.parent, "-t", "F32", "-o", tmp_path / "out")
    assert flags and (tmp_path / "out").read_bytes() == converted(case).read_bytes()


@pytest.mark.parametrize("case", ["gemma4", "gpt-oss"])
def test_a_configs_flags_as_numbers(own_checkpoint, converted, tmp_path, case):
    path = own_checkpoint(case) / "config.json"
    text, count = re.subn(
        r'(?<=": )(true|false)\b', lambda m: "01"[m[1] == "true"], path.read_text()
    )
    path.write_text(text)
    assay("convert", path.parent, "-t", "F32", "-o", tmp_path / "out")
    assert count > 0 and (tmp_path / "out").read_bytes() == converted(case).read_bytes()


@pytest.mark.parametrize(
    ("case", "flag", "value", "words"),
    [
        ("gpt2", "tie_word_embeddings", "no", "must be true or false"),
        ("deepseek-v3", "norm_topk_prob", "off", "must be true or false"),
        ("gemma4", "enable_moe_block", "maybe", "must be true or false"),
        ("gemma4", "attention_k_eq_v", 2, "must be true or false"),
        ("gemma4", "use_double_wide_mlp", [False], "must be true or false"),
        ("gemma4", "use_bidirectional_attention", 1, "= 1 is not supported"),
    ],
)
def test_a_configs_flag_is_never_guessed(own_checkpoint, tmp_path, case, flag, value, words):
    folder = own_checkpoint(case)
    edit_json(folder / "config.json", **{flag: value})
    refused(f"{flag} {words}", "convert", folder, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_sampling_defaults_in_quotes(own_checkpoint, tmp_path):
    folder = own_checkpoint("yarn")

    def made(name, settings):
        (folder / "generation_config.json").write_text(json.dumps(settings))
        assay("convert", folder, "-t", "F32", "-o", tmp_path / name)
        return (tmp_path / name).read_bytes()

    bare = made("bare", {"temperature": 0.6, "top_k": 20})
    assert b"general.sampling.temp" in bare and b"general.sampling.top_k" in bare
    assert made("quoted", {"temperature": "0.6", "top_k": "20"}) == bare


@pytest.mark.parametrize("flag", ["add_bos_token", "add_eos_token", "add_prefix_space"])
def test_a_tokenizers_flags_in_other_spellings(own_checkpoint, tmp_path, flag):
    folder = own_checkpoint("linear")

    def made(value):
        edit_json(folder / "tokenizer_config.json", **{flag: value})
        assay("convert", folder, "-t", "F32", "-o", tmp_path / "out", "--force")
        return (tmp_path / "out").read_bytes()

    on, off = made(True), made(False)
    assert on != off
    assert all(made(value) == on for value in ("true", "True", 1, "1"))
    assert all(made(value) == off for value in ("false", "FALSE", 0, "0"))
    for value in ("maybe", 2, [True]):
        edit_json(folder / "tokenizer_config.json", **{flag: value})
        words = f"tokenizer_config.json: {flag} must be true or false"
        refused(words, "convert", folder, "-o", tmp_path / "refused")
        assert not (tmp_path / "refused").exists()


@pytest.mark.parametrize("case", ["llama", "llama3", "gemma4"])
def test_flags_in_quotes_inside_tokenizer_json(own_checkpoint, converted, tmp_path, case):
    path = own_checkpoint(case) / "tokenizer.json"
    text, count = re.subn(r'(?<=": )(true|false)\b', r'"\1"', path.read_text())
    path.write_text(text)
    assay("convert", path.parent, "-t", "F32", "-o", tmp_path / "out")
    assert count > 0 and (tmp_path / "out").read_bytes() == converted(case).read_bytes()


@pytest.mark.parametrize("saving", [*SAVINGS, "case"])
def test_recipes_and_plans(small, tmp_path, saving):
    def made(name, save, change):
        recipe, plan = tmp_path / "recipe", tmp_path / "plan"
        recipe.write_bytes(save(change("# Mine\nffn_down=Q5_0\n@output=Q8_0\n")))
        plan.write_bytes(
            save(f"# Mine\n{small()} {change('-t Q4_0 --tensor-type-file')} {recipe}\n")
        )
        assay("run", "--plan", plan, *SHORT, "--effort", "fast", "-o", tmp_path / name)
        (path,) = (tmp_path / name).glob("*/*.gguf")
        return files.stored(path), contents(tmp_path / name).keys()

    change = str.swapcase if saving == "case" else str
    clean = made("clean", str.encode, str)
    assert made("other", SAVINGS.get(saving, str.encode), change) == clean
    assert clean[0]["blk.0.ffn_down.weight"][0] == "Q5_0"


@pytest.mark.parametrize("saving", ["bom", "crlf", "utf16"])
def test_texts(small, tmp_path, saving):
    (tmp_path / "TEXT.TXT").write_bytes(SAVINGS[saving](SAMPLE.read_text()))
    found, expected = (
        result("tokenize", small(), "--text", t) for t in (tmp_path / "TEXT.TXT", "Sample")
    )
    assert found["tokens"] == expected["tokens"]
