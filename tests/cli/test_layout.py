"""The layout that docs/architecture.md describes, checked against the source's #include lines."""

import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# A folder may include only those before it. The public header includes nothing of the project's.
FOLDERS = ["include", "base", "hub", "gguf", "probe", "kernels", "engine", "models", "datasets"]
FOLDERS += ["eval", "quantize", "run", "api", "cli"]


def read_includes(root):
    """Maps the path of each source file to the paths of the project's files that it includes."""
    includes = {}
    for folder in FOLDERS:
        for path in sorted((root / folder).rglob("*")):
            if path.suffix in (".c", ".h", ".cu", ".cuh"):
                named = re.findall(r'^\s*#\s*include\s+"([^"]+)"', path.read_text(), re.MULTILINE)
                ours = [name for name in named if "/" in name and (root / name).exists()]
                includes[str(path.relative_to(root))] = ours
    return includes


def includes_of_later_folders(includes):
    def rank(path):
        return FOLDERS.index(path.split("/")[0])

    return [
        f"{path} includes {header}"
        for path, headers in includes.items()
        for header in headers
        if rank(header) > rank(path)
    ]


def find_cycle(includes):
    """Modules that include each other in a cycle, or []. NAME.c with NAME.h is one module."""
    modules = {}
    for path, headers in includes.items():
        module = path.rpartition(".")[0]
        used = {header.rpartition(".")[0] for header in headers} - {module}
        modules.setdefault(module, set()).update(used)
    try:
        graphlib.TopologicalSorter(modules).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


@pytest.fixture(scope="module")
def includes():
    return read_includes(ROOT)


def test_every_folder_of_the_build_has_a_place_in_the_order(includes):
    built = {path.parent.name for path in ROOT.glob("*/local.mk")} - {"tests"}
    assert built <= set(FOLDERS)
    assert {path.split("/")[0] for path in includes} == set(FOLDERS)


def test_a_folder_includes_only_those_before_it(includes):
    assert includes_of_later_folders(includes) == []


def test_no_modules_include_each_other_in_a_cycle(includes):
    assert find_cycle(includes) == []


def test_both_rules_catch_a_tree_that_breaks_them(tmp_path):
    files = {"base/a.h": "", "base/a.c": '#include "base/a.h"\n#include "cli/b.h"\n'}
    files |= {"cli/b.h": "", "cli/b.c": '#include "base/a.h"\n'}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    broken = read_includes(tmp_path)
    assert includes_of_later_folders(broken) == ["base/a.c includes cli/b.h"]
    assert set(find_cycle(broken)) == {"base/a", "cli/b"}
