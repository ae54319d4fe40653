"""What an output or an edit does to the files that are there: links, caches, the parts of an older
model, and other writers."""

import contextlib
import itertools
import os
import resource
import shutil
import signal
import struct
import subprocess

import files
import numpy as np
import pytest
from tools import SAMPLE, SHORT, assay, llama_folder, refused, result, start

EDIT = ("--set", "general.author=me", "--in-place")


def metadata(path):
    return result("info", path)["metadata"]


def models_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.gguf")}


def split(model, folder, tensors, *flags, **options):
    folder.mkdir(exist_ok=True)
    assay("split", model, "-o", folder / "m", "--split-max-tensors", tensors, *flags, **options)
    return sorted(folder.glob("m-*"))


def open_files(limit):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))


@pytest.fixture
def model(small, tmp_path):
    return shutil.copy(small(), tmp_path / "model.gguf")


@pytest.fixture
def paused(shim):
    """A command that stops once it has read and written everything, before anything is replaced."""

    @contextlib.contextmanager
    def run(*arguments, limit=None, **when):
        env = shim(signal=signal.SIGSTOP, **(when or {"syncs": 1}))
        with start(*arguments, env=env, preexec_fn=limit) as process:
            state = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            assert state.si_code == os.CLD_STOPPED
            try:
                yield process
            finally:
                process.send_signal(signal.SIGCONT)
            process.said = process.stderr.read()

    return run


@pytest.mark.parametrize("way", ["nameless", "named", "few descriptors"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_signal_at_each_step_never_mixes_parts(small, shim, tmp_path, way, number):
    out, seen = tmp_path / "out", set()
    split(small(2), tmp_path / "new", 4)
    first = split(small(1), tmp_path / "old", 4)[0].name
    whole = {name: models_in(tmp_path / name) for name in ("old", "new")}
    limit = open_files(12) if way == "few descriptors" else None
    env = shim(no_tmpfile=way == "named")
    job = ("split", small(2), "-o", out / "m", "--split-max-tensors", 4, "--force")
    for step in itertools.count(1):
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(tmp_path / "old", out)
        with start(*job, env=env | shim(moves=step, signal=number), preexec_fn=limit) as process:
            assert process.wait() in (0, -number)
        state = next((name for name in whole if whole[name] == models_in(out)), "neither")
        assert state != "neither" or not (out / first).exists()
        seen.add(state)
        if number == signal.SIGKILL:
            assay(*job, env=env, preexec_fn=limit)
            assert models_in(out) == whole["new"]
        assert len(list(out.iterdir())) == len(whole["new"])
        if process.returncode == 0:
            break
    assert ("neither" in seen) == (number == signal.SIGKILL)
    assert "old" in seen or (way, number) == ("named", signal.SIGINT)


def test_llama_cpp_loads_no_half_replaced_model(small, shim, tmp_path):
    parts = split(small(1), tmp_path, 4)
    killing = shim(moves=len(parts) + 4, signal=signal.SIGKILL)
    left = split(small(2), tmp_path, 4, "--force", env=killing, status=-signal.SIGKILL)
    assert left == parts[1:]
    for part in parts[:2]:
        assay("info", part, status=2)
        command = [llama_folder() / "llama-perplexity", "-m", part, "-f", SAMPLE, "-t", "1"]
        assert subprocess.run(command, capture_output=True, check=False).returncode != 0


def test_two_writers_of_one_split_model_take_turns(small, paused, tmp_path):
    out = tmp_path / "out"
    count = len(split(small(1), out, 4))
    old = models_in(out)
    job = ("-o", out / "m", "--split-max-tensors", 4, "--force")
    with paused("split", small(2), *job, moves=count + 4) as first:
        second = start("split", small(1), *job)
        with pytest.raises(subprocess.TimeoutExpired):
            second.wait(0.3)
    with second:
        assert (first.returncode, second.wait()) == (0, 0)
    assert models_in(out) == old


def test_another_number_of_parts_replaces_them_all(small, tmp_path):
    old = split(small(1), tmp_path, 4)
    neighbours = {tmp_path / name for name in ("m2-00001-of-00002.gguf", "m-Q8_0.gguf", "m.txt")}
    for path in neighbours:
        path.write_text("mine")
    job = ("split", small(2), "--split-max-tensors", 8, "-o")
    refused(f"{old[0]} exists", *job, tmp_path / "m")
    assay(*job, tmp_path / "m", "--force")
    parts = set(tmp_path.iterdir()) - neighbours
    assert {part.name[-13:] for part in parts} == {"of-00003.gguf"}

    assay("merge", min(parts), "-o", tmp_path / "m.gguf", "--force")  # whose inputs stay
    assay(*job, tmp_path / "m", "--force")  # which does not name m.gguf
    assert set(tmp_path.iterdir()) == neighbours | parts | {tmp_path / "m.gguf"}
    assay(*job, tmp_path / "m.gguf", "--force")
    assert set(tmp_path.iterdir()) == neighbours | parts
    assay("merge", small(1), "-o", tmp_path / "m.gguf", "--force")
    assert set(tmp_path.iterdir()) == neighbours | {tmp_path / "m.gguf"}


@pytest.mark.parametrize("command", ["quantize", "run"])
def test_whatever_writes_a_model_replaces_its_other_parts(small, tmp_path, command):
    job = (command, small(), "-t", "Q8_0", "-o", f"{tmp_path}/", *(SHORT * (command == "run")))
    assay(*job)
    (whole,) = tmp_path.glob("*.gguf")
    assay(*job, "--split-max-tensors", 8, "--force")
    assert len(models_in(tmp_path)) == 3 and not whole.exists()
    mine = whole.with_name(f"{whole.stem}-00001-of-00009.gguf")
    mine.write_text("mine")
    assay(*job, status=2)
    assert mine.exists()
    assay(*job, "--force")
    assert list(models_in(tmp_path)) == [whole.name]


def test_copies_of_one_name_clash_and_one_replaces_the_parts(small, tmp_path):
    parts = split(small(1), tmp_path / "out", 8)
    other = shutil.copy(small(2), tmp_path / "m.gguf")
    (tmp_path / "link.gguf").symlink_to(parts[1])
    job = ("--set", "a=b", "-o", tmp_path / "out", "--force")
    refused("two files would be written", "edit", other, tmp_path / "link.gguf", *job)
    assay("edit", other, *job)
    assert list((tmp_path / "out").iterdir()) == [tmp_path / "out" / "m.gguf"]


def test_parts_that_are_links_spoil_no_other_model(small, tmp_path):
    parts, links = split(small(1), tmp_path / "store", 8), tmp_path / "links"
    links.mkdir()
    for part in parts:
        (links / part.name).symlink_to(part)
    split(small(2), tmp_path / "expected", 8)
    assert all(part.is_symlink() for part in split(small(2), links, 8, "--force"))
    assert models_in(tmp_path / "store") == models_in(tmp_path / "expected")

    (links / parts[0].name).unlink()
    job = ("split", small(1), "-o", links / "m", "--split-max-tensors", 8, "--force")
    refused("a part of another model", *job)


def test_more_parts_and_files_than_may_be_open(tmp_path):
    few = {"preexec_fn": open_files(24)}
    tensors = {f"w{i}": np.full((2, 32), i, "f4") for i in range(100)}
    model = files.write(tmp_path / "model.gguf", tensors)
    parts = split(model, tmp_path / "parts", 1, **few)
    assert split(model, tmp_path / "parts", 1, "--force", **few) == parts and len(parts) == 100
    again = split(parts[0], tmp_path / "again", 2, "--threads", 3, **few)
    assay("edit", *again, *EDIT, **few)
    assay("merge", again[0], "-o", tmp_path / "merged.gguf", **few)
    assert files.stored(tmp_path / "merged.gguf") == files.stored(model)

    many = [shutil.copy(model, tmp_path / f"{i}.gguf") for i in range(50)]
    assay("edit", *many, *EDIT[:2], "-o", tmp_path / "copies", **few)
    assay("edit", *many, *EDIT, **few)
    edited = {*models_in(tmp_path / "copies").values(), *(path.read_bytes() for path in many)}
    assert edited == {(tmp_path / "merged.gguf").read_bytes()}


def test_a_model_in_many_parts_runs(small, tmp_path):
    first = split(small(), tmp_path, 1)[0]
    found = result("ppl", first, *SHORT, preexec_fn=open_files(16))
    assert found["chunks"] == result("ppl", small(), *SHORT)["chunks"]


def test_a_closed_part_that_changes_is_noticed(small, paused, tmp_path):
    parts, others = split(small(1), tmp_path / "a", 1), split(small(2), tmp_path / "b", 1)
    job = ("split", parts[0], "-o", tmp_path / "out", "--split-max-tensors", 1)
    with paused(*job, syncs=1, limit=open_files(16)) as process:
        others[-1].replace(parts[-1])
    assert process.returncode == 2 and f"{parts[-1]} changed" in process.said
    assert {path.name for path in tmp_path.iterdir()} == {"a", "b"}


@pytest.mark.parametrize("nameless", [True, False])
@pytest.mark.parametrize("command", ["edit", "quantize", "info"])
def test_a_link_is_followed_and_its_target_keeps_its_access(model, small, shim, command, nameless):
    folder = model.parent / "links"
    folder.mkdir()
    (folder / "near").symlink_to("../model.gguf")
    (folder / "far").symlink_to(folder / "near")
    if os.geteuid() == 0:
        os.chown(model, 1234, 4321)
    model.chmod(0o440)
    before, content = model.stat(), model.read_bytes()
    words = {"edit": EDIT, "quantize": ("-t", "Q8_0", small()), "info": (small(),)}[command]
    flag = {"edit": (), "quantize": ("-o",), "info": ("--json",)}[command]
    assay(command, *words, "--force", *flag, folder / "far", env=shim(no_tmpfile=not nameless))
    after = model.stat()
    assert model.read_bytes() != content
    assert [path.is_symlink() for path in folder.iterdir()] == [True, True]
    assert (after.st_uid, after.st_gid, after.st_mode) == (
        before.st_uid,
        before.st_gid,
        before.st_mode,
    )


def test_an_access_list_is_kept(model):
    entries = [(1, 6, -1), (2, 6, 1234), (4, 0, -1), (0x10, 6, -1), (0x20, 0, -1)]
    rights = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(model, "system.posix_acl_access", rights)
    except OSError as problem:
        pytest.skip(f"this file system has no access lists: {problem}")
    assay("edit", model, *EDIT)
    assert os.getxattr(model, "system.posix_acl_access") == rights


def test_links_that_lead_nowhere(small, tmp_path):
    (tmp_path / "ahead").symlink_to("new.gguf")
    (tmp_path / "loop").symlink_to("loop")
    refused("exists", "merge", small(), "-o", tmp_path / "ahead")
    assay("merge", small(), "-o", tmp_path / "ahead", "--force")
    assert (tmp_path / "new.gguf").read_bytes() == small().read_bytes()
    refused("symbolic links", "merge", small(), "-o", tmp_path / "loop", "--force")


@pytest.mark.parametrize(
    "place",
    [
        "anywhere/models--a--b/blobs/" + "0f" * 32,
        "anywhere/models--a--b/snapshots/main/Q8_0/m.gguf",
        "anywhere/blobs/0f/" + "0f" * 32,
        "assay/hub/a/b/m.gguf",
        "xdg/llama.cpp/a_b_m.gguf",
        "llama/a_b_m.gguf",
    ],
    ids=lambda place: place[:30],
)
def test_a_download_is_never_changed(model, small, tmp_path, place):
    cached, link = tmp_path / place, tmp_path / "link.gguf"
    cached.parent.mkdir(parents=True)
    model.rename(cached)
    link.symlink_to(cached)
    folders = {"ASSAY_CACHE": "assay", "XDG_CACHE_HOME": "xdg", "LLAMA_CACHE": "llama"}
    env = {name: str(tmp_path / folder) for name, folder in folders.items()}
    for path in (cached, link):
        refused("cache of downloads", "edit", path, *EDIT, env=env)
        refused("cache of downloads", "merge", small(2), "-o", path, "--force", env=env)
        refused("cache of downloads", "info", small(2), "--json", path, "--force", env=env)
    assay("edit", link, *EDIT[:2], "-o", model, env=env)
    assert cached.read_bytes() == small().read_bytes() and link.is_symlink()


def test_every_name_of_a_file_gets_the_edit(model, tmp_path):
    soft, hard = tmp_path / "soft.gguf", tmp_path / "hard.gguf"
    soft.symlink_to(model)
    hard.hardlink_to(model)
    refused("2 hard links", "edit", model, soft, f"{tmp_path}/./{model.name}", *EDIT)
    written = result("edit", soft, model, hard, model, *EDIT)["files"]
    assert [file["path"] for file in written] == [str(soft), str(hard)]
    assert metadata(hard)["general.author"] == "me" and hard.samefile(model) and soft.is_symlink()
    assert len(list(tmp_path.iterdir())) == 3


def test_an_edit_of_a_later_part_reaches_the_first(small, tmp_path):
    parts = split(small(), tmp_path, 8)
    (tmp_path / "link").symlink_to(parts[2])
    for index, name in enumerate([parts[1], tmp_path / "link"]):
        written = result("edit", name, "--set", f"mine.n={index}", "--in-place")["files"]
        assert [file["path"] for file in written] == [str(parts[0])]
        assert metadata(parts[0])["mine.n"] == index
    refused("also an input", "edit", parts[0], *EDIT, "--json", parts[1], "--force")
    parts[0].unlink()
    refused("the first, which has the metadata, is missing", "edit", parts[1], *EDIT)


@pytest.mark.parametrize("nameless", [True, False])
def test_edits_at_once_all_count(model, shim, nameless):
    env = shim(no_tmpfile=not nameless)
    edits = [
        start("edit", model, "--set", f"mine.k{i}={i}", "--in-place", env=env) for i in range(8)
    ]
    assert [(edit.communicate()[1], edit.returncode) for edit in edits] == [("", 0)] * 8
    assert metadata(model).items() >= {(f"mine.k{i}", i) for i in range(8)}
    assert list(model.parent.iterdir()) == [model]


def test_a_file_that_changes_during_an_edit(model, small, paused):
    with paused("edit", model, *EDIT) as process:
        assay("merge", small(2), "-o", model, "--force", "--set", "mine.other=1")
    assert process.returncode == 0 and files.stored(model) == files.stored(small(2))
    assert metadata(model).items() >= {("general.author", "me"), ("mine.other", 1)}

    with paused("edit", model, *EDIT) as process:
        model.write_bytes(small(1).read_bytes())
    assert process.returncode == 2 and "changed while it was being read" in process.said
    assert model.read_bytes() == small(1).read_bytes()

    with paused("edit", model, *EDIT) as process:
        model.unlink()
    assert process.returncode == 2 and not list(model.parent.iterdir())
