"""A model card's front matter: read as huggingface_hub reads it, and with no local path kept."""

import random
import shutil

import huggingface_hub
import pytest
import yaml
from tools import refused, result

KEYS = {
    "license": "general.license",
    "license_name": "general.license.name",
    "license_link": "general.license.link",
    "tags": "general.tags",
    "language": "general.languages",
}


@pytest.fixture
def folder(own_checkpoint):
    return own_checkpoint("qwen2")


def keys_of(folder, front, **options):
    (folder / "README.md").write_text(f"---\n{front}\n---\n# Title\n\n---\nlicense: no\n---\n")
    return result("info", folder, **options)["metadata"]


def assert_read_as_the_hub_does(folder, front):
    keys = keys_of(folder, front)
    data = huggingface_hub.ModelCard((folder / "README.md").read_text()).data
    for field, key in KEYS.items():
        value = data.get(field) or None
        if isinstance(value, str):
            value = value.strip() if field.startswith("license") else [value]
        assert keys.get(key) == value, front


FORMS = [
    *["license: null", "license: ~", "license: # to do", "license: 'null'", "license: !!null ''"],
    *["license: &l mit\nlicense_name: *l", "license: !!str mit", "license:\n  mit", "# nothing"],
    *['"license" : mit', "? license\n: mit", "license: bsd\nlicense: mit", "  license: mit"],
    *["{license: mit, tags: [a]}", "extra:\n  license: mit", "text: |\n  a\n  ---\n  license: x"],
    *['license_name: "Terms #2"', "license_name: 'it''s'", "license_name: two\n  lines"],
    *["license_name: MIT/Apache, or GPL / LGPL", "license_name: |\n  a\n  b\ntags: []"],
    *["license_link: >-\n  https://example.org/a#b", "license_link: >\n  https://a.org\ntags: a"],
    *["language: [en, de,\n  fr]", "language:\n- en\n# - xx\n\n- fr", "language: # ISO\n- en"],
    *['tags:\n- "caf\\xE9"\n- 中文', "tags: ['a, b', c, c]", "tags: &t [a]\nlanguage: *t"],
    "a: &a {license: mit, tags: [x]}\nb: &b {<<: *a, license: bsd}\n<<: [*b, *a]\ntags: [y]",
    "tags: [" + ", ".join(f"t{number}" for number in range(400)) + "]",
    "license_name: " + "long " * 200,
]


def test_forms_of_yaml(folder):
    for front in FORMS:
        assert_read_as_the_hub_does(folder, front)


def test_random_values_in_every_style(folder):
    chance = random.Random(3)
    pieces = [*"ab #:,[]{}'\"-&*!|>%@é中", "null", "12", "yes", "  "]

    def word():
        return "".join(chance.choices(pieces, k=chance.randint(1, 30))).strip() or "a"

    for _ in range(40):
        fields = {"license": word(), "license_name": word(), "tags": [word() for _ in range(3)]}
        style = {"default_style": chance.choice([None, "'", '"', "|", ">"]), "width": 20}
        style |= {name: chance.random() < 0.5 for name in ("default_flow_style", "allow_unicode")}
        assert_read_as_the_hub_does(folder, yaml.safe_dump(fields, **style))


def test_what_yaml_takes_for_a_flag_or_a_number_stays_text(folder):
    keys = keys_of(folder, "language: [no, en]\ntags: [2024, ~, 1.10]")
    assert (keys["general.languages"], keys["general.tags"]) == (["no", "en"], ["2024", "1.10"])


def test_as_editors_save_it(folder):
    card = "\n--- \nlicense: mit\n---\t\nBody"
    savings = [card.encode("utf-8-sig"), card.replace("\n", "\r\n").encode("utf-16")]
    for content in [*savings, card.encode() + b" caf\xe9", b"  ---\nlicense: mit\n---"]:
        (folder / "README.md").write_bytes(content)
        assert result("info", folder)["metadata"]["general.license"] == "mit"
    for content in ["", "---", "---\n---\nlicense: mit\n---\n", "Title\n---\nlicense: mit\n---\n"]:
        (folder / "README.md").write_text(content)
        assert "general.license" not in result("info", folder)["metadata"]


BROKEN = {
    "is not YAML (line 3": "tags: [a]\nlicense: a: b",
    "is not YAML (line 2: found undefined alias": "license: *absent",
    "is not a YAML mapping": "license:mit",
    "holds more than one": "tags: [a]\n--- {license: mit}",
    "is nested deeper": "tags: " + "[" * 100_000,
    "has more anchors and aliases": "a: &a x\ntags: [" + "*a," * 5000 + "]",
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_card_that_cannot_be_read_is_refused(folder, words):
    (folder / "README.md").write_text(f"---\n{BROKEN[words]}\n---\n")
    refused(f"README.md: the front matter {words}", "info", folder)


def test_merges_that_loop_or_multiply_end(folder):
    levels = [f"m{n + 1}: &m{n + 1} {{<<: [*m{n}, *m{n}]}}" for n in range(80)]
    front = "\n".join(["m0: &m0 {<<: *m0, license: mit}", *levels, "<<: *m80"])
    assert keys_of(folder, front)["general.license"] == "mit"


PATHS = [
    *["/home/secret/m", "./secret", "../secret", "~/secret", r"C:\secret\m", "file:///secret/m"],
    *["beside/secret", "working/secret", "https://me:secret@example.org/m"],
]


def test_no_local_path_becomes_a_key(folder, tmp_path):
    (tmp_path / "beside" / "secret").mkdir(parents=True)
    (tmp_path / "elsewhere" / "working" / "secret").mkdir(parents=True)
    for path in PATHS:
        front = yaml.safe_dump(
            dict.fromkeys([*KEYS, "base_model"], path) | {"tags": [f"of:{path}"]}
        )
        assert "secret" not in str(keys_of(folder, front, cwd=tmp_path / "elsewhere")), path
    assert "secret" not in str(keys_of(folder, "license_name: see '/home/secret/terms'"))


def test_a_base_model_from_another_machines_disk(folder):
    names = "outputs/secret, secret/checkpoint-500, a/secret/b, secret/m.safetensors, Birds/Heron"
    keys = keys_of(folder, f"base_model: [{names}]")
    assert "secret" not in str(keys) and keys["general.base_model.count"] == 1
    assert keys["general.base_model.0.repo_url"] == "https://huggingface.co/Birds/Heron"


def test_a_relative_license_link(folder, tmp_path):
    def link(folder, text):
        return keys_of(folder, f"license_link: {text}").get("general.license.link")

    snapshot = shutil.copytree(folder, tmp_path / "models--Birds--Heron" / "snapshots" / "0a1b")
    address = "https://huggingface.co/Birds/Heron/blob/main/MY%20TERMS"
    assert link(snapshot, "./MY TERMS") == address
    assert link(folder, "LICENSE") is None
    for place in (folder, tmp_path):
        (place / "LICENSE").write_text("terms")
    assert link(folder, "LICENSE") == "LICENSE"
    for text in ("../LICENSE", tmp_path / "LICENSE", ".."):
        assert link(folder, text) is None and link(snapshot, text) is None
